#include "kernels/cpu/simd/combine.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/combine.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

template <ScatterKind kKind, typename T>
HWY_INLINE T Combined(T old, T update) {
  using W = Wrapping<T>;
  if constexpr (kKind == ScatterKind::kAdd) return static_cast<W>(old) + static_cast<W>(update);
  if constexpr (kKind == ScatterKind::kMul) return static_cast<W>(old) * static_cast<W>(update);
  if constexpr (kKind == ScatterKind::kMin) return Smaller(old, update);
  if constexpr (kKind == ScatterKind::kMax) return Larger(old, update);
  return update;
}

template <ScatterKind kKind, typename T>
void CombineAs(const Updates& given, char* bytes, int64_t row_stride) {
  const Updates updates = given;
  auto* data = reinterpret_cast<T*>(bytes);
  const auto* values = reinterpret_cast<const T*>(updates.values);
  const int64_t last = updates.count - 1;
  const auto pick = [&](int64_t i) HWY_ATTR {
    return (updates.picks != nullptr ? updates.picks[i] : i) * updates.update_stride;
  };
  if (updates.length == 1 && row_stride == 1) {
    constexpr int64_t kAhead = 40;
    constexpr int64_t kGroup = 8;
    const auto apply = [&](int64_t i) HWY_ATTR {
      T& place = data[updates.rows[i]];
      place = Combined<kKind>(place, values[pick(i)]);
    };
    int64_t i = 0;
    for (; updates.upcoming != nullptr && updates.picks == nullptr && i + kGroup <= updates.count;
         i += kGroup) {
      Prefetch(updates.upcoming, 8 * i);
      Prefetch(values + i * updates.update_stride);
#pragma GCC unroll 8
      for (int64_t j = i; j < i + kGroup; ++j) apply(j);
    }
    for (; i + kAhead <= last; ++i) {
      Prefetch(data + updates.rows[i + kAhead], 0);
      apply(i);
    }
    for (; i <= last; ++i) apply(i);
    return;
  }

  constexpr int64_t kAhead = 6;
  constexpr int64_t kLine = 64 / sizeof(T);
  const int64_t fetched = std::min(updates.length, 8 * kLine);
  for (int64_t i = 0; i <= last; ++i) {
    const int64_t next = std::min(i + kAhead, last);
    for (int64_t j = 0; j < fetched; j += kLine) {
      __builtin_prefetch(data + updates.rows[next] * row_stride + j);
      __builtin_prefetch(values + pick(next) + j * updates.element_stride);
    }
    T* row = data + updates.rows[i] * row_stride;
    const T* update = values + pick(i);
    if (updates.element_stride == 1) {
#pragma omp simd
      for (int64_t j = 0; j < updates.length; ++j) row[j] = Combined<kKind>(row[j], update[j]);
    } else {
      for (int64_t j = 0; j < updates.length; ++j) {
        row[j] = Combined<kKind>(row[j], update[j * updates.element_stride]);
      }
    }
  }
}

// Only an order needs to know a sign.
template <ScatterKind kKind>
Combine PickType(DType type) {
  const auto pick = [](auto zero) HWY_ATTR { return Combine{CombineAs<kKind, decltype(zero)>}; };
  if constexpr (kKind == ScatterKind::kMin || kKind == ScatterKind::kMax) {
    return WithNumber(type, pick);
  } else {
    if constexpr (kKind != ScatterKind::kNone) {
      if (IsFloat(type)) return type == DType::kFloat32 ? pick(float{}) : pick(double{});
    }
    return WithWidth(ElementBytes(type), pick);
  }
}

Combine PickCombineOn(ScatterKind kind, DType type) {
  switch (kind) {
    case ScatterKind::kAdd:
    case ScatterKind::kMean:
      return PickType<ScatterKind::kAdd>(type);
    case ScatterKind::kMul:
      return PickType<ScatterKind::kMul>(type);
    case ScatterKind::kMin:
      return PickType<ScatterKind::kMin>(type);
    case ScatterKind::kMax:
      return PickType<ScatterKind::kMax>(type);
    default:
      return PickType<ScatterKind::kNone>(type);
  }
}

void DivideRowsOn(DType type, const int64_t* counts, int extra, int64_t rows, int64_t length,
                  void* data) {
  const auto divide = [&]<typename T>(T* row) HWY_ATTR {
    for (int64_t i = 0; i < rows; ++i, row += length) {
      if (counts[i] == 0) continue;
      const auto divisor = static_cast<T>(counts[i] + extra);
#pragma omp simd
      for (int64_t j = 0; j < length; ++j) row[j] /= divisor;
    }
  };
  if (type == DType::kFloat32) return divide(static_cast<float*>(data));
  divide(static_cast<double*>(data));
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(PickCombineOn);
HWY_EXPORT(DivideRowsOn);

Combine PickCombine(ScatterKind kind, DType type) {
  return HWY_DYNAMIC_DISPATCH(PickCombineOn)(kind, type);
}

void DivideRows(DType type, const int64_t* counts, int extra, int64_t rows, int64_t length,
                void* data) {
  HWY_DYNAMIC_DISPATCH(DivideRowsOn)(type, counts, extra, rows, length, data);
}

}  // namespace tensormill::cpu::simd
#endif
