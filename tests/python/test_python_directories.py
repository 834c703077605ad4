"""Model directories in the Python package."""

import pytest

import qcc
from support.command import save_samples
from support.model_directories import draw_part_samples, write_optimum_directory


def test_samples_and_results_by_graph(tmp_path):
    source = write_optimum_directory(tmp_path / "in")
    calib = {
        "encoder_model": draw_part_samples("encoder", 8),
        "decoder_model": save_samples(draw_part_samples("decoder", 12), tmp_path / "samples"),
    }
    result = qcc.quantize(source, tmp_path / "out", calib=calib, mode="qdq")

    graphs = result.graphs
    sample_counts = {name: graph.accuracy.samples for name, graph in graphs.items()}
    assert sample_counts == {"encoder_model": 2, "decoder_model": 3}
    assert (result.output, result.mode, result.target) == (tmp_path / "out", "qdq", "cpu")
    assert result.accuracy.sqnr == min(graph.accuracy.sqnr for graph in graphs.values())
    assert result.size_after == sum(path.stat().st_size for path in result.output.glob("*.onnx"))
    assert graphs["encoder_model"].model.graph.input[0].name == "features"
    with pytest.raises(ValueError, match="graphs"):
        _ = result.model


def test_directory_with_an_unmeasured_graph_has_no_accuracy(tmp_path):
    source = write_optimum_directory(tmp_path / "in")
    with pytest.warns(qcc.QccWarning, match="encoder_model.onnx: --eval eval has no samples"):
        result = qcc.quantize(source, eval=draw_part_samples("decoder"), dry_run=True)
    assert result.accuracy is None and result.graphs["decoder_model"].accuracy.samples == 8
    assert result.quantized == {"MatMul": 4}


def test_samples_for_an_unknown_graph_are_rejected(tmp_path):
    source = write_optimum_directory(tmp_path / "in")
    calib = {"encoder_model": draw_part_samples("encoder"), "decoder": draw_part_samples("decoder")}
    with pytest.raises(qcc.UsageError, match="no graph named 'decoder'"):
        qcc.quantize(source, calib=calib, dry_run=True)


def test_transform_needs_an_output_directory(tmp_path):
    source = write_optimum_directory(tmp_path / "in")
    assert qcc.transform(source, tmp_path / "out").nodes_before == 10
    with pytest.raises(qcc.UsageError, match="`output` must name a directory"):
        qcc.transform(source)
