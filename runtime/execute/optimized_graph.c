#include "runtime/execute/optimized_graph.h"

#include "runtime/backend/session.h"
#include "runtime/execute/partition.h"
#include "runtime/onnx/onnx.h"

// The result is valid until `arena` is freed, which also removes its temporary files. nullptr after
// `fail`.
static const Model *load_optimized_graph(const Model *model, Arena *arena,
                                         bool fuses_signed_activations) {
    const char *path = session_save_optimized_model(model, arena, fuses_signed_activations);
    if (!path) return nullptr;
    // In the run's context, the files would stay mapped and would count as inputs.
    Context *context = BOX(arena, Context, .arena = arena_new(arena), .threads = 1);
    const Model *optimized = onnx_load(context, path);
    if (!optimized) fail(model->context, "cannot read the optimized model: %s", context->error);
    return optimized;
}

bool visit_optimized_graphs(const Model *model, Segmentation segmentation,
                            bool fuses_signed_activations, OptimizedGraphVisitor visitor) {
    Arena *arena = arena_new(model->context->arena);
    Partition partition = partition_model(model, arena, segmentation, true);
    bool succeeded = true;
    for (Segment segment = {}; succeeded && segment.end < partition.nodes.count;
         segment.first = segment.end) {
        segment.end = partition_find_cut(&partition, segment.first, partition.nodes.count);
        Values outputs = segment_get_outputs(&partition, segment, true, arena);
        if (!outputs.count) continue;
        Model *part = extract_segment(&partition, segment, outputs, (Values){});
        model_finalize(part);
        const Model *optimized = load_optimized_graph(part, part->arena, fuses_signed_activations);
        if (optimized) visitor.visit(visitor.user, optimized);
        succeeded = optimized;
        arena_free(part->arena);
    }
    arena_free(arena);
    return succeeded;
}
