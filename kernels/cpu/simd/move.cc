#include "kernels/cpu/simd/move.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "hwy/cache_control.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/move.cc"
#include "hwy/foreach_target.h"
// These are read once for each target.
#include "kernels/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensormill::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kVectorBytes = kLanes<uint8_t>;

HWY_INLINE Vec<uint8_t> LoadBytes(const char* from) {
  return hn::LoadU(Tag<uint8_t>(), reinterpret_cast<const uint8_t*>(from));
}

// Each of these copies one run.

template <int kBytes>
struct Exact {
  HWY_INLINE void operator()(const char* from, char* to) const { std::memcpy(to, from, kBytes); }
};

// For runs of kBytes to twice that.
template <int kBytes>
struct Overlapping {
  HWY_INLINE void operator()(const char* from, char* to) const {
    std::memcpy(to, from, kBytes);
    std::memcpy(to + bytes - kBytes, from + bytes - kBytes, kBytes);
  }
  int64_t bytes;
};

// For runs of a line or more.
struct Long {
  HWY_INLINE void operator()(const char* from, char* to) const {
    const auto move = [&](int64_t at) HWY_ATTR {
      if constexpr (kVectorBytes < 16) return Exact<kLineBytes>()(from + at, to + at);
      for (int64_t i = at; i < at + kLineBytes; i += kVectorBytes) {
        hn::StoreU(LoadBytes(from + i), Tag<uint8_t>(), reinterpret_cast<uint8_t*>(to + i));
      }
    };
    // From some length on, the C library replaces lines without reading them.
    if (bytes >= 4096) return static_cast<void>(std::memcpy(to, from, bytes));
    for (int64_t at = 0; at < bytes - kLineBytes; at += kLineBytes) move(at);
    move(bytes - kLineBytes);
  }
  int64_t bytes;
};

// Streams whole lines only: a part of one would go to memory by itself.
struct Streamed {
  HWY_INLINE void operator()(const char* from, char* to) const {
    const int64_t head = -reinterpret_cast<uintptr_t>(to) % kLineBytes;
    const int64_t end = bytes - (bytes - head) % kLineBytes;
    if (head > 0) std::memcpy(to, from, head);
    for (int64_t at = head; at < end; at += kVectorBytes) {
      hn::Stream(LoadBytes(from + at), Tag<uint8_t>(), reinterpret_cast<uint8_t*>(to + at));
    }
    if (end < bytes) std::memcpy(to + end, from + end, bytes - end);
  }
  int64_t bytes;
};

template <typename Visit>
HWY_INLINE void WithCopier(int64_t bytes, const Visit& visit) {
  if (bytes == 1) return visit(Exact<1>());
  if (bytes == 2) return visit(Exact<2>());
  if (bytes == 4) return visit(Exact<4>());
  if (bytes == 8) return visit(Exact<8>());
  if (bytes < 4) return visit(Overlapping<2>{bytes});
  if (bytes < 8) return visit(Overlapping<4>{bytes});
  if (bytes <= 16) return visit(Overlapping<8>{bytes});
  if (bytes <= 32) return visit(Overlapping<16>{bytes});
  if (bytes < kLineBytes) return visit(Overlapping<32>{bytes});
  visit(Long{bytes});
}

template <typename Copier>
void CopyEach(Copier copy, Axis inner, Axis outer, const char* source, char* destination) {
  for (int64_t row = 0; row < outer.size; ++row) {
    const char* from = source + row * outer.from;
    char* to = destination + row * outer.to;
    // The hardware does not follow short runs from one to the next.
    if constexpr (std::is_same_v<Copier, Long>) {
      if (copy.bytes <= kPrefetchBytes) {
        const int64_t ahead = 2 * kPrefetchBytes / copy.bytes;
        for (int64_t i = 0; i < inner.size; ++i, from += inner.from, to += inner.to) {
          for (int64_t at = 0; at < copy.bytes + kLineBytes - 1; at += kLineBytes) {
            Prefetch(from, ahead * inner.from + std::min(at, copy.bytes - 1));
            Prefetch(to, ahead * inner.to + std::min(at, copy.bytes - 1));
          }
          copy(from, to);
        }
        continue;
      }
    } else if constexpr (std::is_same_v<Copier, Streamed>) {
      // A line that a run fills only in part must be read after all.
      constexpr int64_t kAhead = 8;
      for (int64_t i = 0; i < inner.size; ++i, from += inner.from, to += inner.to) {
        if (i + kAhead < inner.size) {
          const char* later = to + kAhead * inner.to;
          for (const char* edge : {later, later + copy.bytes}) {
            if (reinterpret_cast<uintptr_t>(edge) % kLineBytes != 0) Prefetch(edge, 0);
          }
        }
        copy(from, to);
      }
      continue;
    } else if (outer.size > 1 && inner.from > 0 && inner.from < kLineBytes) {
      const int64_t bytes = std::min(inner.size * inner.from, 2 * kPrefetchBytes);
      for (int64_t at = 0; at < bytes; at += kLineBytes) Prefetch(from, 2 * outer.from + at);
    }
#pragma GCC unroll 2
    for (int64_t i = 0; i < inner.size; ++i) copy(from + i * inner.from, to + i * inner.to);
  }
}

void CopyRunsOn(int64_t run_bytes, Axis inner, Axis outer, const char* source, char* destination,
                Stores stores) {
  if (stores == Stores::kStreamed && run_bytes >= 4 * kLineBytes && kVectorBytes >= 16) {
    return CopyEach(Streamed{run_bytes}, inner, outer, source, destination);
  }
  WithCopier(run_bytes,
             [&](auto copy) HWY_ATTR { CopyEach(copy, inner, outer, source, destination); });
}

template <typename Offset, typename Copier>
void GatherEach(Copier copy, const char* origin, Places places, int64_t run_bytes, char* to,
                int64_t pitch_bytes) {
  const auto* offsets = static_cast<const Offset*>(places.offsets);
  const auto place = [&](int64_t i) HWY_ATTR { return origin + offsets[i] * places.scale_bytes; };
  int64_t i = 0;
  if constexpr (std::is_same_v<Copier, Long>) {
    // Shorter runs need no help: enough of them are in flight anyway.
    constexpr int64_t kAhead = 8;
    const int64_t fetched = std::min<int64_t>(run_bytes + kLineBytes / 2, 8 * kLineBytes);
    for (; i + kAhead < places.count; ++i) {
      const char* next = place(i + kAhead);
      for (int64_t at = 0; at < fetched; at += kLineBytes) Prefetch(next, at);
      copy(place(i), to + i * pitch_bytes);
    }
  }
#pragma GCC unroll 2
  for (; i < places.count; ++i) copy(place(i), to + i * pitch_bytes);
}

void GatherRunsOn(const char* origin, const Places& places, int64_t run_bytes, char* destination,
                  int64_t pitch_bytes) {
  WithCopier(run_bytes, [&](auto copy) HWY_ATTR {
    if (places.type == DType::kUInt32) {
      GatherEach<uint32_t>(copy, origin, places, run_bytes, destination, pitch_bytes);
    } else {
      GatherEach<int64_t>(copy, origin, places, run_bytes, destination, pitch_bytes);
    }
  });
}

template <typename D>
HWY_INLINE void FillWith(D d, Axis inner, Axis outer, const char* source, char* destination) {
  using T = hn::TFromD<D>;
  constexpr int64_t kStep = hn::MaxLanes(D()) * sizeof(T);
  const int64_t last = inner.size * inner.to - kStep;
  for (int64_t row = 0; row < outer.size; ++row) {
    T value;
    std::memcpy(&value, source + row * outer.from, sizeof(T));
    const auto repeated = hn::Set(d, value);
    char* to = destination + row * outer.to;
    for (int64_t at = 0; at < last; at += kStep) std::memcpy(to + at, &repeated, kStep);
    std::memcpy(to + last, &repeated, kStep);
  }
}

void FillOn(Axis inner, Axis outer, const char* source, char* destination) {
  WithWidth(inner.to, [&](auto zero) HWY_ATTR {
    using T = decltype(zero);
    if (inner.size >= kLanes<T>) return FillWith(Tag<T>(), inner, outer, source, destination);
    FillWith(hn::CappedTag<T, 16 / sizeof(T)>(), inner, outer, source, destination);
  });
}

// Copies from the start of a row of `count`, and returns how many.
template <typename T>
int64_t EveryOther(const char* source, char* destination, int64_t count) {
  const Tag<T> d;
  int64_t i = 0;
  // The element after a row's last may not exist.
  for (; i + kLanes<T> < count; i += kLanes<T>) {
    Vec<T> even;
    Vec<T> odd;
    hn::LoadInterleaved2(d, reinterpret_cast<const T*>(source) + 2 * i, even, odd);
    hn::StoreU(even, d, reinterpret_cast<T*>(destination) + i);
  }
  return i;
}

void ShuffleOn(int64_t run_bytes, Axis group, Axis along, Axis outer, const char* source,
               char* destination) {
  // A group's bytes lie in [low, low + window) from its first run.
  const int64_t low = std::min<int64_t>((group.size - 1) * group.from, 0);
  const int64_t window = (group.size - 1) * std::abs(group.from) + run_bytes;
  const int64_t step = std::abs(along.from);
  const int64_t groups = std::min(kShuffleBytes / along.to, (kShuffleBytes - window) / step + 1);
  // A vector is loaded from the side of the groups that come next, and spills only onto those.
  const int64_t start = along.from > 0 ? low : low + window - kShuffleBytes;
  const int64_t needed = std::max((kShuffleBytes + along.to - 1) / along.to,
                                  (kShuffleBytes - window + step - 1) / step + 1);
  alignas(16) uint8_t order[kShuffleBytes] = {};
  uint8_t* next = order;
  for (int64_t i = 0; i < groups; ++i) {
    for (int64_t run = 0; run < group.size; ++run) {
      const int64_t first = i * along.from + run * group.from - start;
      for (int64_t byte = 0; byte < run_bytes; ++byte) *next++ = first + byte;
    }
  }
  // Emulated vectors interleave only aligned elements, and a run may lie anywhere.
  constexpr bool kEmulated = HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128;
  const bool halves = !kEmulated && group.size == 1 && along.from == 2 * run_bytes &&
                      std::has_single_bit<uint64_t>(run_bytes);
  const auto every_other = !halves ? nullptr : WithWidth(run_bytes, [](auto zero) HWY_ATTR {
    return &EveryOther<std::make_unsigned_t<decltype(zero)>>;
  });

  for (int64_t row = 0; row < outer.size; ++row) {
    const char* from = source + row * outer.from;
    char* to = destination + row * outer.to;
    int64_t left = along.size;
    if (every_other != nullptr) {
      const int64_t done = every_other(from, to, left);
      left -= done;
      from += done * along.from;
      to += done * along.to;
    }
#if HWY_TARGET != HWY_SCALAR
    const hn::Full128<uint8_t> d;
    const auto indices = hn::Load(d, order);
    for (; left >= needed; left -= groups, from += groups * along.from, to += groups * along.to) {
      const auto bytes = hn::LoadU(d, reinterpret_cast<const uint8_t*>(from + start));
      hn::StoreU(hn::TableLookupBytes(bytes, indices), d, reinterpret_cast<uint8_t*>(to));
    }
#else
    static_cast<void>(needed);
#endif
    for (; left > 0; --left, from += along.from, to += along.to) {
      for (int64_t byte = 0; byte < along.to; ++byte) to[byte] = from[start + order[byte]];
    }
  }
}

}  // namespace
}  // namespace tensormill::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensormill::cpu::simd {

HWY_EXPORT(CopyRunsOn);
HWY_EXPORT(GatherRunsOn);
HWY_EXPORT(FillOn);
HWY_EXPORT(ShuffleOn);

void FinishStores(Stores stores) {
  if (stores == Stores::kStreamed) hwy::FlushStream();
}

void CopyRuns(int64_t run_bytes, Axis inner, Axis outer, const char* source, char* destination,
              Stores stores) {
  HWY_DYNAMIC_DISPATCH(CopyRunsOn)(run_bytes, inner, outer, source, destination, stores);
}

void GatherRuns(const char* origin, const Places& places, int64_t run_bytes, char* destination,
                int64_t pitch_bytes) {
  HWY_DYNAMIC_DISPATCH(GatherRunsOn)(origin, places, run_bytes, destination, pitch_bytes);
}

void Fill(Axis inner, Axis outer, const char* source, char* destination) {
  HWY_DYNAMIC_DISPATCH(FillOn)(inner, outer, source, destination);
}

void Shuffle(int64_t run_bytes, Axis group, Axis along, Axis outer, const char* source,
             char* destination) {
  HWY_DYNAMIC_DISPATCH(ShuffleOn)(run_bytes, group, along, outer, source, destination);
}

}  // namespace tensormill::cpu::simd
#endif
