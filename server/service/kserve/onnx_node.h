// What an ONNX op's translation sees of a call.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "kernels/core/convert.h"
#include "kernels/core/status_macros.h"
#include "server/engine/request.h"
#include "server/engine/shared_view.h"
#include "server/service/kserve/parameters.h"

namespace tensormill::service::kserve {

// One call's inputs and attributes.
class Node {
 public:
  Node(Request& request, Parameters& attributes, SharedMemory& shared_memory)
      : attributes(attributes), request_(request), shared_memory_(shared_memory) {}

  size_t count() const { return request_.inputs.size(); }
  const TensorType& type(size_t input) const { return *request_.inputs[input].type; }

  // An optional input is left out, or has shape [0].
  bool Has(size_t input) const {
    return input < request_.inputs.size() && type(input).shape != Dims{0};
  }

  // The values of a short integer input, called `name` in ONNX; none if it is left out.
  absl::StatusOr<Dims> Read(size_t input, const char* name) {
    if (!Has(input)) return Dims();
    absl::StatusOr<Dims> values = ReadValues(request_.inputs[input]);
    if (!values.ok()) return At(values.status(), "input ", input, " (", name, ")");
    absl::StrAppend(&values_read_, ToString(*values));
    return values;
  }

  const std::string& values_read() const { return values_read_; }

  Input& input(size_t input) { return request_.inputs[input]; }
  // Makes an input that is left out a float32 scalar.
  void Default(size_t input, double value) {
    if (Has(input)) return;
    request_.inputs.resize(std::max(request_.inputs.size(), input + 1), {.type = {{.shape = {0}}}});
    request_.inputs[input] = {.type = TensorType{}, .source = Fill{value}};
  }

  // The step gets only the first `count` inputs.
  void Keep(size_t count) { kept_ = count; }
  size_t kept() const { return std::min(kept_, request_.inputs.size()); }

  Parameters& attributes;

 private:
  absl::StatusOr<Dims> ReadValues(const Input& input) const {
    const TensorType& type = *input.type;
    if (!IsSigned(type.dtype) || type.rank() > 1 || type.count() > kMaxRank) {
      return Invalid("is ", ToString(type), ", expected a list of at most ", kMaxRank,
                     " signed integers");
    }
    std::optional<MappedView> mapped;
    if (const auto* view = std::get_if<SharedView>(&input.source)) {
      TM_ASSIGN_OR_RETURN(
          mapped, MapView(*view, type, SharedMemory::Access::kRead, request_.peer, shared_memory_));
    }
    const void* data = mapped ? mapped->data() : std::get<InlineData>(input.source)->data();
    Dims values(type.count());
    for (int64_t i = 0; i < type.count(); ++i) values[i] = LoadAs<int64_t>(type.dtype, data, i);
    if (mapped && !mapped->segment->IsIntact())
      return absl::AbortedError("its segment was truncated");
    return values;
  }

  Request& request_;
  SharedMemory& shared_memory_;
  std::string values_read_;
  size_t kept_ = SIZE_MAX;
};

}  // namespace tensormill::service::kserve
