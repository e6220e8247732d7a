#include <omp.h>

#include <algorithm>
#include <dnnl.hpp>

#include "bench/kernels/peers.h"

namespace tensormill::bench {
namespace {

using Desc = dnnl::memory::desc;
using Format = dnnl::memory::format_tag;
using Layout = ReorderOp::Layout;
constexpr auto kFloat = dnnl::memory::data_type::f32;

const dnnl::engine& Engine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

dnnl::memory::dims ToDims(const Dims& dims) { return {dims.begin(), dims.end()}; }

Call Bind(const dnnl::primitive& primitive, const Desc& from, const Desc& to) {
  return [primitive, source = dnnl::memory(from, Engine(), nullptr),
          destination = dnnl::memory(to, Engine(), nullptr),
          stream = dnnl::stream(Engine())](char* const* inputs, char* const* outputs) mutable {
    source.set_data_handle(inputs[0]);
    destination.set_data_handle(outputs[0]);
    primitive.execute(stream, {{DNNL_ARG_SRC, source}, {DNNL_ARG_DST, destination}});
    stream.wait();
  };
}

Call Reorder(const Desc& from, const Desc& to) {
  return Bind(dnnl::reorder({Engine(), from, Engine(), to}), from, to);
}

Call Sum(const Dims& shape, const Dims& axes) {
  Dims kept = shape;
  for (const int64_t axis : axes) kept[axis] = 1;
  const Desc from(ToDims(shape), kFloat, ToDims(DenseStrides(shape)));
  const Desc to(ToDims(kept), kFloat, ToDims(DenseStrides(kept)));
  constexpr auto kSum = dnnl::algorithm::reduction_sum;
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::reduction::primitive_desc sum(Engine(), kSum, from, to, 0, 0);
#else
  const dnnl::reduction::primitive_desc sum({kSum, from, to, 0, 0}, Engine());
#endif
  return Bind(dnnl::reduction(sum), from, to);
}

Call Permute(const TensorType& x, dnnl::memory::data_type type, const Dims& axes) {
  const Dims strides = DenseStrides(x.shape);
  Dims shape;
  Dims permuted;
  for (const int64_t axis : axes) {
    shape.push_back(x.shape[axis]);
    permuted.push_back(strides[axis]);
  }
  return Reorder({ToDims(shape), type, ToDims(permuted)},
                 {ToDims(shape), type, ToDims(DenseStrides(shape))});
}

Call ChangeLayout(const Dims& shape, const ReorderOp::LayoutChange& change) {
  const auto format = [](Layout layout) {
    if (layout == Layout::kNchw8c) return Format::nChw8c;
    if (layout == Layout::kNchw16c) return Format::nChw16c;
    return layout == Layout::kNhwc ? Format::nhwc : Format::nchw;
  };
  dnnl::memory::dims nchw = {shape[0], shape[1], shape[2], shape[3]};
  if (change.source == Layout::kNhwc) std::rotate(nchw.begin() + 1, nchw.end() - 1, nchw.end());
  if (shape.size() == 5) nchw[1] *= shape[4];
  return Reorder({nchw, kFloat, format(change.source)}, {nchw, kFloat, format(change.target)});
}

}  // namespace

Call OneDnnCall(const Op& op, const TensorType& x, int threads) {
  omp_set_num_threads(threads);
  const bool floats = x.dtype == DType::kFloat32;
  if (const auto* reduce = std::get_if<ReduceOp>(&op)) {
    // It refuses to reduce axes of size 1.
    const bool takes = floats && reduce->kind == ReduceKind::kSum && x.shape[reduce->axes[0]] > 1;
    return takes ? Sum(x.shape, reduce->axes) : Call();
  }
  // It cannot divide, and multiplying by a reciprocal gives other results.
  const auto* reorder = std::get_if<ReorderOp>(&op);
  if (reorder == nullptr || reorder->dtype.value_or(x.dtype) != x.dtype) return {};
  if (!floats && x.dtype != DType::kUInt8) return {};
  if (const auto* permute = std::get_if<ReorderOp::Permute>(&reorder->arrange)) {
    return Permute(x, floats ? kFloat : dnnl::memory::data_type::u8, permute->axes);
  }
  const auto* change = std::get_if<ReorderOp::LayoutChange>(&reorder->arrange);
  return change != nullptr && floats ? ChangeLayout(x.shape, *change) : Call();
}

}  // namespace tensormill::bench
