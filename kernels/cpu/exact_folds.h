// Scalar folds, for totals that no vector lane can hold.
#pragma once

#include "kernels/core/dtype.h"
#include "kernels/cpu/simd/fold.h"

namespace tensormill::cpu {

// Sums integers as Int128.
simd::Fold WideSumFold(DType input);
// Sums integers' squares as UInt128, saturating.
simd::Fold WideSquaresFold(DType input);
// Sums doubles' squares as long double, whose exponent has room for them on x86-64 and AArch64.
simd::Fold LongSquaresFold(bool skip_nan);
// Multiply integers, and sum their squares, modulo 2^64.
simd::Fold WrappingProductFold();
simd::Fold WrappingSquaresFold();

}  // namespace tensormill::cpu
