// Conversions between the library's structs and the protocol's messages.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/internal/enums.h"
#include "client/cpp/request.h"
#include "kernels/core/mutex.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::client::internal {

// The caller's memory behind an input or an output.
template <typename ViewType>
struct Binding {
  ViewType view;
  std::shared_ptr<void> owner;  // set for an Array
};

// What the runs of a request have worked out, and share between threads. A copy starts empty.
template <typename T>
class Memo {
 public:
  Memo() = default;
  Memo(const Memo&) {}
  Memo& operator=(const Memo&) = delete;

  std::shared_ptr<const T> Get() const TM_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    return value_;
  }
  void Set(std::shared_ptr<const T> value) const TM_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    value_.swap(value);
  }

 private:
  mutable Mutex mutex_;
  mutable std::shared_ptr<const T> value_ TM_GUARDED_BY(mutex_);
};

struct Template;

// A Request: its message, less what depends on the route that each tensor will take.
struct RequestState {
  v1::RunRequest message;
  // More of its fields, serialized once: each run copies the message, but never changes a step.
  std::string steps;
  bool decodes = false;      // whether a step is a Decode
  bool has_network = false;  // or a Model
  // Parallel to the message's inputs and outputs.
  std::vector<std::optional<Binding<View>>> inputs;
  std::vector<std::optional<Binding<MutableView>>> outputs;
  std::optional<Placement> placement;
  std::optional<absl::Duration> timeout;

  // Any change to the request empties these.
  Memo<Template> last_template;
  Memo<std::string> plan_question;
};

void ToWire(const Scalar& value, v1::Scalar& wire);
void ToWire(const Numbers& numbers, v1::Tensor& wire);
void ToWire(const ToResident& destination, v1::ResidentDestination& wire);
// Adds a step to the bytes of a RunRequest.
void AppendStep(const Op& op, const std::vector<std::string>& inputs,
                const std::vector<std::string>& outputs, std::string& request);

template <typename Message>
void SetType(const TensorType& type, Message& wire) {
  wire.set_dtype(ToWire(type.dtype));
  wire.mutable_shape()->Assign(type.shape.begin(), type.shape.end());
}

absl::StatusOr<TensorType> TypeFromWire(int dtype,
                                        const google::protobuf::RepeatedField<int64_t>& shape);
template <typename Message>
absl::StatusOr<TensorType> TypeOf(const Message& wire) {
  return TypeFromWire(wire.dtype(), wire.shape());
}

// The same for a type that a plan or a network declares, in which a size of -1 is free.
absl::StatusOr<TensorType> DeclaredTypeOf(const v1::Tensor& wire);

// Takes the tensor's raw bytes without copying them, or converts its values.
absl::StatusOr<Array> TakeArray(v1::Tensor& wire);
absl::StatusOr<std::vector<ResidentInfo>> FromWire(
    const google::protobuf::RepeatedPtrField<v1::ResidentInfo>& wire);
Placement FromWire(v1::RunRequest::Placement wire);
Execution TakeExecution(v1::Execution& wire);
// The status that a reply on a stream carries.
absl::Status StatusOf(const v1::RunResponse& reply);

}  // namespace tensormill::client::internal
