// What the sweeps share: the sizes and layouts that take a kernel down each of its paths.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "tests/reference/cases/fixed_cases.h"
#include "tests/reference/cases/random.h"

namespace tensormill::reference {

// Long enough to be split among threads or blocks, and a multiple of nothing.
inline constexpr int64_t kLong = 300'007;

// Whether back ends have paths of their own for the type.
bool IsTuned(DType type);

// Below, at and above the sizes of vectors, waves, tiles and blocks. An untuned type gets every
// third, and its neighbours get the rest.
std::vector<int64_t> LengthsFor(DType type);

// Lays out `lines`, a (count, length) matrix, as rows, as columns, and where the length has a
// factor, over an outer and an inner axis. `axes` are those that a line runs along.
void ForEachLayout(const Tensor& lines,
                   const std::function<void(const Tensor& x, const Dims& axes)>& visit);

// A case that applies each of `ops` along `axes` of `x`. They are Reduce or IndexReduce.
Case MakeCaseAlong(const Dims& axes, std::vector<Op> ops, const Tensor& x);

// `test` with its answer written out.
Case Answered(Case test, std::vector<Tensor> answer);

// EdgeValues as a vector, repeated to make at least `length` elements.
Tensor Edges(DType type, int64_t length = 0);

}  // namespace tensormill::reference
