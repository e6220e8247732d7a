#include "kernels/cpu/onednn.h"

#include <omp.h>

#include <algorithm>
#include <dnnl.hpp>
#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/tile_io.h"

namespace tensormill::cpu {
namespace {

using enum ReorderPlan::Tensor;

// Generating code for a new shape takes about as long as moving this much.
constexpr int64_t kMinBytes = 512 << 10;
// From 192 KiB on, oneDNN 3.7 gives a transposition to a matmul's copy routine, at half the speed.
constexpr int64_t kPieceBytes = 191 << 10;
// Its fast code for blocked layouts takes whole planes only, so one may be a piece of its own.
constexpr int64_t kPlaneBytes = 256 << 10;
constexpr int64_t kSmallBlockElements = 255;
constexpr int kCachedPrimitives = 128;

const dnnl::engine& Engine() {
  static const dnnl::engine engine = [] {
    dnnl::set_primitive_cache_capacity(kCachedPrimitives);
    return dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return engine;
}

// Otherwise each thread that calls oneDNN starts an OpenMP team of its own, which spins.
class StayOnThisThread {
 public:
  StayOnThisThread() { omp_set_num_threads(1); }
  StayOnThisThread(const StayOnThisThread&) = delete;
  StayOnThisThread& operator=(const StayOnThisThread&) = delete;
  ~StayOnThisThread() { omp_set_num_threads(callers_setting_); }

 private:
  const int callers_setting_ = omp_get_max_threads();
};

// Whether the inner axes permute a small dense block of the source.
bool HasSmallBlocks(const Loop<3>& loop, int64_t bytes) {
  if (loop.InnerStride(kSource) == 1 && loop.InnerSize() * bytes >= 16) return false;
  int64_t elements = 1;
  int64_t span = 1;
  for (int axis = loop.rank - 1; axis > 0; --axis) {
    elements *= loop.sizes[axis];
    span += (loop.sizes[axis] - 1) * loop.strides[kSource][axis];
    if (elements > kSmallBlockElements) return false;
    if (span == elements && axis < loop.rank - 1) return true;
  }
  return false;
}

bool IsBlockedLayout(const Loop<3>& loop, int64_t bytes) {
  const int across = loop.rank - 2;
  if (bytes != 4 || across < 0 || loop.strides[kSource][across] != 1) return false;
  const int64_t block = std::min(loop.sizes[across], loop.InnerSize());
  return (block == 8 || block == 16) && StoresFor(loop.Count() * bytes) == simd::Stores::kCached;
}

// The move of tiles of one shape.
struct Piece {
  // Fails unless oneDNN has an implementation whose name starts with `wanted`.
  static std::optional<Piece> For(const ReorderPlan& plan, const Tile& tile,
                                  std::string_view wanted) {
    // Generated code moves floats as bits, so it serves every type of their size.
    using Type = dnnl::memory::data_type;
    const Type type = ElementBytes(plan.source_type) == 4 ? Type::f32 : Type::u8;
    const auto describe = [&](Strides strides) {
      return dnnl::memory::desc({tile.sizes, tile.sizes + tile.rank}, type,
                                dnnl::memory::dims(strides, strides + tile.rank));
    };
    try {
      const dnnl::memory::desc from = describe(plan.loop.strides[kSource]);
      const dnnl::memory::desc to = describe(plan.loop.strides[kDestination]);
      const dnnl::reorder::primitive_desc choice(Engine(), from, Engine(), to);
      if (!std::string_view(choice.impl_info_str()).starts_with(wanted)) return std::nullopt;
      return Piece{from, to, dnnl::reorder(choice)};
    } catch (const dnnl::error&) {
      return std::nullopt;  // strides that it refuses, or no leave to generate code
    }
  }

  dnnl::memory::desc from;
  dnnl::memory::desc to;
  dnnl::reorder primitive;
};

}  // namespace

bool MoveWithOneDnn(const ReorderPlan& plan, const KernelArgs& args, Context& context) {
  const Loop<3>& loop = plan.loop;
  const Strides from = loop.strides[kSource];
  const int64_t bytes = ElementBytes(plan.source_type);
  if ((bytes != 1 && bytes != 4) || loop.Count() * bytes < kMinBytes ||
      loop.InnerStride(kDestination) != 1 || *std::min_element(from, from + loop.rank) <= 0) {
    return false;
  }
  const bool small_blocks = HasSmallBlocks(loop, bytes);
  if (!small_blocks && !IsBlockedLayout(loop, bytes)) return false;

  // Only one axis is cut, so every tile has the shape of the first or of the last.
  Tiling tiling(loop);
  int64_t piece_bytes = kPieceBytes;
  if (!small_blocks) {
    const int64_t plane_bytes = loop.sizes[loop.rank - 2] * loop.InnerSize() * bytes;
    piece_bytes = std::clamp(plane_bytes, kPieceBytes, kPlaneBytes);
    tiling.GrowAlong(from, 16, piece_bytes);
  }
  tiling.Grow(piece_bytes / bytes);
  const Tile first = tiling.At(0);
  const std::string_view wanted = small_blocks ? "jit" : "jit:blk";
  const StayOnThisThread caller;
  const std::optional<Piece> usual = Piece::For(plan, first, wanted);
  const std::optional<Piece> last = Piece::For(plan, tiling.At(tiling.count() - 1), "jit");
  if (!usual || !last) return false;

  context.ParallelFor(tiling.count(), 2 * first.count * bytes, [&](int64_t begin, int64_t end) {
    const StayOnThisThread helper;
    dnnl::stream stream(Engine());
    tiling.ForEach(begin, end, [&](const Tile& tile) {
      const Piece& piece = tile.SameShape(first) ? *usual : *last;
      const char* in = static_cast<const char*>(args.in[0]) + tile.Offset(from) * bytes;
      char* out = static_cast<char*>(args.out[0]) + tile.Offset(loop.strides[kDestination]) * bytes;
      dnnl::memory source(piece.from, Engine(), const_cast<char*>(in));
      dnnl::memory destination(piece.to, Engine(), out);
      piece.primitive.execute(stream, source, destination);
    });
    stream.wait();
  });
  return true;
}

// Unlike a matmul primitive, sgemm generates no code for each new shape, and no environment
// variable lets it round its factors. With a beta of 0 it does not read the old sums.
bool MultiplyWithOneDnn(const simd::Product& product) {
  const simd::Lines& a = product.a;
  const simd::Lines& b = product.b;
  const auto along_depth = [&](const simd::Lines& lines) {
    return lines.depth_stride == 1 && lines.line_stride >= product.depth;
  };
  const auto pitch = [&](const simd::Lines& lines) {
    return along_depth(lines) ? lines.line_stride : lines.depth_stride;
  };
  const StayOnThisThread caller;
  return dnnl::sgemm(along_depth(a) ? 'N' : 'T', along_depth(b) ? 'T' : 'N', a.count, b.count,
                     product.depth, 1, static_cast<const float*>(a.data), pitch(a),
                     static_cast<const float*>(b.data), pitch(b), product.accumulate ? 1 : 0,
                     static_cast<float*>(product.sums), product.pitch) == dnnl::status::success;
}

std::string OneDnnVersion() {
  const dnnl::version_t* version = dnnl::version();
  return absl::StrCat(version->major, ".", version->minor, ".", version->patch);
}

}  // namespace tensormill::cpu
