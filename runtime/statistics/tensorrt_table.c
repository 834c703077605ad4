// TensorRT's calibration cache: a line that names the calibrator, then "name: scale" for each
// tensor, with the scale's bits in hexadecimal.
#include "runtime/statistics/ranges_file.h"
#include "runtime/statistics/statistics.h"
#include "runtime/support/output.h"
#include "runtime/tensor/kernel.h"

#include <math.h>

bool ranges_export_tensorrt(const Model *model, RangeChoice choice, const char *path) {
    Context *context = model->context;
    Arena *scratch = arena_new(context->arena);
    Text table = {scratch};
    text_add(&table, "TRT-8601-EntropyCalibration2\n");
    Values values = collect_observed_values(model, scratch);
    EACH (value, values) {
        // TensorRT reads the original model file, which lacks the values that rules created.
        if (value->name_is_hint || !statistics_has_finite_values(value->statistics)) continue;
        if (strpbrk(value->name, "\r\n")) {
            warn_user(context, "%s omits `%s`, since a name cannot contain a line break", path,
                      string_escape(scratch, value->name));
            continue;
        }
        Range range = statistics_estimate_range(context, value->statistics, choice,
                                                (QuantScheme){.type = DTYPE_S8, .symmetric = true});
        float scale = fmaxf(-range.low, range.high) / 127;
        text_add(&table, "%s: %08x\n", value->name, bitcast_to_uint32(scale > 0 ? scale : 1));
    }
    add_note(context,
             "TensorRT 11 and later cannot read a calibration cache; for them, quantize the "
             "model with --target tensorrt");
    bool written = output_write_file(context, path, table.chars, table.length);
    arena_free(scratch);
    return written;
}
