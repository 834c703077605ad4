"""The jobs that the benchmark measures, by name."""

from dataclasses import dataclass

from bench.workloads import HELD_OUT, PRETRAINED, SAMPLE_COUNT, TRAINED, prepare_calibration_set

VNNI = "cpu-vnni"


@dataclass
class Job:
    workload: str
    mode: str = "dynamic"
    target: str = "cpu"
    qcc_flags: str = ""
    peer_flags: str = ""
    samples: int = SAMPLE_COUNT
    peers: tuple[str, ...] = ("reference",)

    def build_flags(self, tool: str) -> list[str]:
        mode = "qdq" if self.mode == "auto" and not tool.startswith("qcc") else self.mode
        flags = ["--mode", mode, "--target", self.target]
        if mode in ("auto", "qdq", "qoperator"):
            flags += ["--calib", str(prepare_calibration_set(self.workload, self.samples))]
        return flags + (self.qcc_flags if tool.startswith("qcc") else self.peer_flags).split()


def create_calibration_job(method: str) -> Job:
    return Job("resnet50", "qdq", VNNI, f"--plain --method {method}", f"--method {method}")


# The reference's time is quadratic in the node count, so it is not run on deep10.
COST_ROWS = {
    "encoder-dynamic": Job("encoder"),
    "encoder-dynamic-plain": Job("encoder", target=VNNI, qcc_flags="--plain"),
    "minilm-dynamic-plain": Job("minilm", target=VNNI, qcc_flags="--plain"),
    "deep-dynamic": Job("deep"),
    "deep10-dynamic": Job("deep10", peers=()),
    "resnet50-minmax-plain": create_calibration_job("minmax"),
    "resnet50-minmax-plain-640": Job("resnet50", "qdq", VNNI, "--plain", samples=640, peers=()),
    "resnet50-percentile-plain": create_calibration_job("percentile"),
    "resnet50-entropy-plain": create_calibration_job("entropy"),
    "resnet50-qdq": Job("resnet50", "qdq", peers=()),
    "resnet50-qdq-640": Job("resnet50", "qdq", samples=640, peers=()),
    "encoder-qdq-plain": Job("encoder", "qdq", VNNI, "--plain"),
    "deep-qdq-plain": Job("deep", "qdq", VNNI, "--plain", peers=()),
    "encoder-fp16": Job("encoder", "fp16"),
    "llm-weights-plain": Job("llm", "weights", qcc_flags="--plain"),
    "llm-weights": Job("llm", "weights"),
    "llm-dynamic-plain": Job("llm", target=VNNI, qcc_flags="--plain"),
    "llm3-weights-plain": Job("llm3", "weights", qcc_flags="--plain", peers=()),
}

QUALITY_ROWS = {
    **{f"{name}-auto": Job(name, "auto") for name in PRETRAINED if name not in HELD_OUT},
    **{f"{name}-qdq": Job(name, "qdq", peers=("reference", "nncf")) for name in TRAINED},
    **{f"{name}-qdq-26": Job(name, "qdq", qcc_flags="--min-sqnr 26", peers=()) for name in TRAINED},
    **{f"{name}-dynamic": Job(name) for name in ("ocr", "vad", "minilm")},
    "minilm-dynamic-vnni": Job("minilm", target=VNNI),
    "minilm-dynamic-7bit": Job("minilm", target=VNNI, qcc_flags="-D reduce_range", peers=()),
    "minilm-dynamic-u8": Job("minilm", qcc_flags="--weight-type u8", peers=()),
    "ocr-dynamic-conv-integer": Job("ocr", qcc_flags="-D conv_integer", peers=()),
    "minilm-weights": Job("minilm", "weights"),
    "minilm-fp16": Job("minilm", "fp16"),
    "ocr-fp16": Job("ocr", "fp16", peers=()),
}
