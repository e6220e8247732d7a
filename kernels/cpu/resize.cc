// Resize to the nearest element: a table of the columns' sources serves many rows, and a row with
// the same source as the one above is copied from it.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/simd/move.h"

namespace tensormill::cpu {
namespace {

constexpr int kPieceColumns = 2048;

// Does some columns of the rows [begin, end), which count through all planes.
void ResizePiece(const ResizePlan& plan, const KernelArgs& args, int first_column, int64_t begin,
                 int64_t end) {
  const int64_t bytes = plan.element_bytes;
  const int columns = std::min(kPieceColumns, plan.columns.size - first_column);
  int64_t offsets[kPieceColumns];
  for (int x = 0; x < columns; ++x) offsets[x] = plan.columns.Offset(first_column + x);
  const int64_t span_bytes = (offsets[columns - 1] - offsets[0]) * bytes;
  // The hardware does not follow from one row to a later one.
  const int64_t fetched_bytes = span_bytes <= int64_t{columns} * 32 ? span_bytes : 0;

  int64_t plane = begin / plan.rows.size;
  int y = static_cast<int>(begin % plan.rows.size);
  const auto* planes = static_cast<const char*>(args.in[0]);
  const char* top = planes + plan.planes.Offset(0, plane) * bytes;
  const char* above = nullptr;
  const int64_t pitch_bytes = plan.columns.size * bytes;
  char* out = static_cast<char*>(args.out[0]) + begin * pitch_bytes + first_column * bytes;
  for (int64_t row = begin; row < end; ++row, ++y, out += pitch_bytes) {
    if (y == plan.rows.size) {
      y = 0;
      top = planes + plan.planes.Offset(0, ++plane) * bytes;
    }
    const char* source = top + plan.rows.Offset(y) * bytes;
    if (source == above) {
      std::memcpy(out, out - pitch_bytes, columns * bytes);
      continue;
    }
    const char* later =
        top + (plan.rows.Offset(std::min(y + 3, plan.rows.size - 1)) + offsets[0]) * bytes;
    for (int64_t at = 0; at < fetched_bytes; at += 64) __builtin_prefetch(later + at);
    simd::GatherRuns(source, {offsets, DType::kInt64, columns, bytes}, bytes, out, bytes);
    above = source;
  }
}

}  // namespace

int64_t WorkspaceBytes(const ResizePlan& /*plan*/, int /*threads*/) { return 0; }

const char* Run(const ResizePlan& plan, const KernelArgs& args, Context& context) {
  const int64_t row_bytes = int64_t{plan.columns.size} * (plan.element_bytes + 8) + 64;
  context.ParallelFor(plan.planes.Count() * plan.rows.size, row_bytes,
                      [&](int64_t begin, int64_t end) {
                        for (int column = 0; column < plan.columns.size; column += kPieceColumns) {
                          ResizePiece(plan, args, column, begin, end);
                        }
                      });
  return "simd.resize";
}

}  // namespace tensormill::cpu
