// Each inner loop keeps up to twelve vectors of sums in registers, which is what AVX2 has room for.
#include "kernels/cpu/simd/products.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/products.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int kDotRows = 3;
constexpr int kDotColumns = 4;

// Tuned for some CPUs, GCC would otherwise load a vector again for each use.
template <typename V>
HWY_INLINE V InRegister(V vector) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  asm("" : "+v"(vector.raw));
#endif
  return vector;
}

// Where in each line of b to fetch from, and how much further after each step.
struct Fetch {
  int64_t at_bytes;
  int64_t step_bytes;
};

// The sums of kRows lines of a from `row`, and kDotColumns lines of b that are `spread` apart. Past
// an edge, the last line is read again.
template <typename T, int kRows>
HWY_INLINE void DotTile(const Product& p, int64_t row, int64_t column, int64_t spread,
                        Fetch fetch) {
  const Tag<T> d;
  const T* a[kRows];
  const T* b[kDotColumns];
  Vec<T> sums[kRows][kDotColumns];
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) {
    a[i] = static_cast<const T*>(p.a.data) + std::min(row + i, p.a.count - 1) * p.a.line_stride;
#pragma GCC unroll 4
    for (int j = 0; j < kDotColumns; ++j) sums[i][j] = hn::Zero(d);
  }
#pragma GCC unroll 4
  for (int j = 0; j < kDotColumns; ++j) {
    b[j] = static_cast<const T*>(p.b.data) +
           std::min(column + j * spread, p.b.count - 1) * p.b.line_stride;
  }
  const auto step = [&](const auto& load) HWY_ATTR __attribute__((always_inline)) {
    Vec<T> left[kRows];
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) left[i] = InRegister(load(a[i]));
#pragma GCC unroll 4
    for (int j = 0; j < kDotColumns; ++j) {
      const Vec<T> right = InRegister(load(b[j]));
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) sums[i][j] = hn::MulAdd(left[i], right, sums[i][j]);
    }
  };

  const int64_t last = p.depth - kLanes<T>;
  int64_t k = 0;
  for (; k <= last; k += kLanes<T>, fetch.at_bytes += fetch.step_bytes) {
#pragma GCC unroll 4
    for (int j = 0; j < kDotColumns; ++j) Prefetch(b[j], fetch.at_bytes);
    step([&](const T* line) HWY_ATTR { return hn::LoadU(d, line + k); });
  }
  if (k < p.depth) {
    const auto counted = hn::FirstN(d, k - last);
    step([&](const T* line)
             HWY_ATTR { return hn::IfThenZeroElse(counted, hn::LoadU(d, line + last)); });
  }

#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kDotColumns; ++j) {
      if (row + i >= p.a.count || column + j * spread >= p.b.count) continue;
      T& result = static_cast<T*>(p.sums)[(row + i) * p.pitch + column + j * spread];
      const T sum = hn::GetLane(hn::SumOfLanes(d, sums[i][j]));
      result = p.accumulate ? result + sum : sum;
    }
  }
}

// Memory serves a few streams that lie far apart faster than one, so a tile takes a line from each
// quarter of b. While all of a passes by, what follows those lines is fetched at an even pace.
template <typename T>
void Dots(const Product& given) {
  const Product p = given;
  const int64_t spread = (p.b.count + kDotColumns - 1) / kDotColumns;
  const int64_t passes = (p.a.count + kDotRows - 1) / kDotRows;
  const int64_t line_bytes = p.depth * int64_t{sizeof(T)};
  const int64_t pass_bytes = line_bytes / passes;
  const Fetch first = {
      passes == 1 ? kPrefetchBytes : std::max(kPrefetchBytes, p.b.line_stride * int64_t{sizeof(T)}),
      kLanes<T> * int64_t{sizeof(T)} / passes};
  for (int64_t column = 0; column < spread; ++column) {
    Fetch fetch = first;
    for (int64_t row = 0; row < p.a.count; row += kDotRows, fetch.at_bytes += pass_bytes) {
      if (row + 1 == p.a.count) {
        DotTile<T, 1>(p, row, column, spread, fetch);
      } else {
        DotTile<T, kDotRows>(p, row, column, spread, fetch);
      }
    }
  }
}

// Some of the depth: few enough rows of b for the cache to hold a piece of each.
struct Slab {
  int64_t first;
  int64_t count;
  int64_t spread;  // between them
};

template <int kRows, int kVectors, typename D>
HWY_INLINE void RowTile(D d, const Product& p, int64_t row, int64_t column, Slab slab) {
  using T = hn::TFromD<D>;
  constexpr int64_t kWidth = hn::MaxLanes(D());
  const T* a =
      static_cast<const T*>(p.a.data) + row * p.a.line_stride + slab.first * p.a.depth_stride;
  const T* b = static_cast<const T*>(p.b.data) + column + slab.first * p.b.depth_stride;
  T* results = static_cast<T*>(p.sums) + row * p.pitch + column;
  const bool resumes = p.accumulate || slab.first > 0;
  const int64_t a_step = slab.spread * p.a.depth_stride;
  const int64_t b_step = slab.spread * p.b.depth_stride;
  const int64_t ahead_bytes = slab.count > 8 ? 6 * kLineBytes : kPrefetchBytes;
  hn::Vec<D> sums[kRows][kVectors];
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = resumes ? hn::LoadU(d, results + i * p.pitch + j * kWidth) : hn::Zero(d);
    }
  }
  for (int64_t k = 0; k < slab.count; ++k) {
    hn::Vec<D> right[kVectors];
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      const T* at = b + k * b_step + j * kWidth;
      if (j * kWidth * sizeof(T) % kLineBytes == 0) Prefetch(at, ahead_bytes);
      right[j] = InRegister(hn::LoadU(d, at));
    }
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      const hn::Vec<D> left = hn::Set(d, a[i * p.a.line_stride + k * a_step]);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(left, right[j], sums[i][j]);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kVectors; ++j) {
      T* at = results + i * p.pitch + j * kWidth;
      if (j * kWidth * sizeof(T) % kLineBytes == 0) Prefetch(at, 6 * kLineBytes);
      hn::StoreU(sums[i][j], d, at);
    }
  }
}

// Covers as many columns from `column` as whole tiles can, and returns where they end.
template <int kVectors, typename D>
HWY_NOINLINE int64_t RowTiles(D d, const Product& given, int64_t column, Slab slab) {
  constexpr int64_t kColumns = kVectors * hn::MaxLanes(D());
  const Product p = given;
  for (; column + kColumns <= p.b.count; column += kColumns) {
    int64_t row = 0;
    for (; row + 4 <= p.a.count; row += 4) RowTile<4, kVectors>(d, p, row, column, slab);
    for (; row < p.a.count; ++row) RowTile<1, kVectors>(d, p, row, column, slab);
  }
  return column;
}

// A slab's rows lie far apart, so that each continues a stream of memory from the slab before.
template <typename T>
void Rows(const Product& p) {
  const auto add = [&](Slab slab) HWY_ATTR {
    int64_t column = RowTiles<3>(Tag<T>(), p, 0, slab);
    if (column + kLanes<T> <= p.b.count) column = RowTiles<1>(Tag<T>(), p, column, slab);
    constexpr int64_t kFew = 16 / sizeof(T);
    if (column + kFew <= p.b.count) column = RowTiles<1>(hn::CappedTag<T, kFew>(), p, column, slab);
    if (column < p.b.count) RowTiles<1>(hn::CappedTag<T, 1>(), p, column, slab);
  };
  const int64_t thickness = p.a.count < 4 ? 4 : p.a.count <= 8 ? 8 : 32;
  const int64_t slabs = p.depth / thickness;
  for (int64_t first = 0; first < slabs; ++first) add({first, thickness, slabs});
  if (slabs * thickness < p.depth) add({slabs * thickness, p.depth - slabs * thickness, 1});
}

void MultiplyByDotsOn(const Product& product) {
  product.type == DType::kFloat32 ? Dots<float>(product) : Dots<double>(product);
}

void MultiplyByRowsOn(const Product& product) {
  product.type == DType::kFloat32 ? Rows<float>(product) : Rows<double>(product);
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {
namespace {

template <typename T>
void Plainly(const Product& p) {
  for (int64_t i = 0; i < p.a.count; ++i) {
    const T* a = static_cast<const T*>(p.a.data) + i * p.a.line_stride;
    for (int64_t j = 0; j < p.b.count; ++j) {
      const T* b = static_cast<const T*>(p.b.data) + j * p.b.line_stride;
      T& result = static_cast<T*>(p.sums)[i * p.pitch + j];
      T sum = p.accumulate ? result : 0;
      for (int64_t k = 0; k < p.depth; ++k) {
        sum += a[k * p.a.depth_stride] * b[k * p.b.depth_stride];
      }
      result = sum;
    }
  }
}

}  // namespace

HWY_EXPORT(MultiplyByDotsOn);
HWY_EXPORT(MultiplyByRowsOn);

void MultiplyByDots(const Product& product) { HWY_DYNAMIC_DISPATCH(MultiplyByDotsOn)(product); }
void MultiplyByRows(const Product& product) { HWY_DYNAMIC_DISPATCH(MultiplyByRowsOn)(product); }

void MultiplyPlainly(const Product& product) {
  if (product.type == DType::kUInt64) return Plainly<uint64_t>(product);
  product.type == DType::kFloat32 ? Plainly<float>(product) : Plainly<double>(product);
}

}  // namespace tensormill::cpu::simd
#endif
