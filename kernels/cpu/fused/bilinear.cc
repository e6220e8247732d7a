#include "kernels/cpu/fused/bilinear.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/simd/blend.h"

namespace tensormill::cpu {

Producer<BilinearPlan>::Producer(const BilinearPlan& plan, const KernelArgs& args,
                                 Context& /*context*/)
    : plan_(plan),
      source_(static_cast<const char*>(args.in[0])),
      taps_(static_cast<const char*>(args.in[1])),
      bytes_(ElementBytes(plan.output_type)) {}

const char* Producer<BilinearPlan>::Resized(int slot, const Piece& wanted, int64_t rows_ahead) {
  Piece& kept = pieces_[slot];
  if (kept.source_row != wanted.source_row || wanted.first_column < kept.first_column ||
      wanted.first_column + wanted.columns > kept.first_column + kept.columns) {
    kept = wanted;
    const int64_t rows_left = plan_.planes * plan_.source_height - wanted.source_row;
    const char* firsts = taps_ + wanted.first_column * bytes_;
    simd::BlendAlong(plan_.output_type, source_ + wanted.source_row * plan_.source_width * bytes_,
                     rows_left * plan_.source_width, rows_ahead * plan_.source_width * bytes_,
                     firsts, firsts + plan_.width * bytes_, resized_[slot], wanted.columns);
  }
  return resized_[slot] + (wanted.first_column - kept.first_column) * bytes_;
}

void Producer<BilinearPlan>::Produce(const Block& block, void* out) {
  const DType type = plan_.output_type;
  const char* row_taps = taps_ + int64_t{2} * plan_.width * bytes_;
  const auto tap = [&](int64_t i) {
    return bytes_ == 4 ? reinterpret_cast<const float*>(row_taps)[i]
                       : reinterpret_cast<const double*>(row_taps)[i];
  };
  const int64_t most = bytes_ == 4 ? kPieceBytes / 4 : kPieceBytes / 8;
  for (int64_t done = 0; done < block.columns; done += most) {
    const int64_t columns = std::min(most, block.columns - done);
    int64_t plane = block.first_row / plan_.height;
    int64_t y = block.first_row - plane * plan_.height;
    const auto resized = [&](int64_t source_y) {
      // The source row that the next row has in this one's place, unless they share it.
      const auto step =
          static_cast<int64_t>(tap(std::min<int64_t>(y + 1, plan_.height - 1)) - tap(y));
      return Resized(static_cast<int>(plane % kPlanes * 2 + source_y % 2),
                     {plane * plan_.source_height + source_y, block.first_column + done, columns},
                     std::max<int64_t>(step, 1));
    };
    for (int64_t row = 0; row < block.rows; ++row) {
      const auto first = static_cast<int64_t>(tap(y));
      const double weight = tap(plan_.height + y);
      char* place = static_cast<char*>(out) + (row * block.columns + done) * bytes_;
      if (weight == 0) {
        std::memcpy(place, resized(first), columns * bytes_);
      } else {
        simd::BlendRows(type, resized(first), resized(first + 1), weight, place, columns);
      }
      if (++y < plan_.height) continue;
      y = 0;
      ++plane;
    }
  }
}

}  // namespace tensormill::cpu
