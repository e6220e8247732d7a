// What a call sends and what it gets back. Fields mean what they do in proto/tensormill/v1.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/time/time.h"
#include "client/cpp/array.h"
#include "kernels/core/ops.h"

namespace tensormill::v1 {
class RunRequest;
}

namespace tensormill::client {

enum class Placement : uint8_t { kAuto, kCpu, kGpu };

// An input with one value in every element. It takes no memory, whatever the shape.
struct Fill {
  DType dtype = DType::kFloat32;
  Dims shape;
  Scalar value = 0.0;
};

// A number or a list for an input of a named pipeline. It takes the dtype that the pipeline
// declares.
struct Numbers {
  // NOLINTBEGIN(google-explicit-constructor): so that callers can write 0.85 or {0, 0, 640, 640}.
  template <Element T>
  Numbers(T value) {
    using Whole = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
    values.emplace_back(std::conditional_t<std::is_floating_point_v<T>, double, Whole>{value});
  }
  Numbers(std::initializer_list<double> list)
      : shape{std::ssize(list)}, values(list.begin(), list.end()) {}
  // NOLINTEND(google-explicit-constructor)
  Numbers(Dims shape, std::vector<Scalar> values)
      : shape(std::move(shape)), values(std::move(values)) {}

  Dims shape;
  std::vector<Scalar> values;  // in row-major order
};

// An input that the server keeps between requests.
struct Resident {
  std::string name;
  // Stands in for the tensor until it exists, and then must match its dtype and shape.
  std::optional<Fill> initial;
  // Names another input, or an earlier step's output. Until the tensor exists it is a copy of that
  // one, or with `initial`, which then has no shape, it has that one's shape.
  std::string initial_from;
  // What that copy is cast to.
  std::optional<DType> dtype;
};

// An output that creates, replaces or extends a resident tensor.
struct ToResident {
  enum class Location : uint8_t { kDefault, kHost, kGpu };

  std::string name;
  // The request is ABORTED unless the tensor has this version. 0: unless it does not exist.
  std::optional<uint64_t> if_version;
  Location location = Location::kDefault;
  // Deletes the tensor once it has gone unused this long. Zero and infinity are forever.
  std::optional<absl::Duration> ttl;
  // Adds the result to the end of the tensor's first axis.
  bool append = false;
  // The reply waits until the write is on disk.
  bool durable = false;
  // A transient tensor is never saved. If unset, the tensor keeps its setting.
  std::optional<bool> transient;
};

// Anything that can be an input. It keeps an Array's memory alive, but not a view's.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor): so that callers never need to name this class.
  Operand(const Array& array) : source_(array.view()), owner_(array.data_) {}
  Operand(View view) : source_(std::move(view)) {}
  Operand(const MutableView& view) : source_(View(view)) {}
  Operand(Fill fill) : source_(std::move(fill)) {}
  Operand(Resident resident) : source_(std::move(resident)) {}
  // NOLINTEND(google-explicit-constructor)

 private:
  friend class Request;

  std::variant<View, Fill, Resident> source_;
  std::shared_ptr<void> owner_;
};

namespace internal {
struct RequestState;
}

// Builds a request of any number of steps:
//
//   Request request;
//   request.Input(frame)
//       .Step(ReorderOp{.arrange = ReorderOp::Permute{{2, 0, 1}}, .dtype = DType::kFloat32})
//       .Step(ReduceOp{.kind = ReduceKind::kMean, .axes = {1, 2}});
//
// Nothing is checked or read until it is run. It may be run many times, also from several threads
// at once, and each run reads the inputs' elements as they are then.
class Request {
 public:
  Request();
  // Starts from a message, whose inputs and outputs go the way it says. Client::Plan takes the
  // place of `plan_only`, and replies always come in order.
  explicit Request(v1::RunRequest message);
  Request(const Request& other);
  Request(Request&& other) noexcept;
  Request& operator=(Request other) noexcept;
  ~Request();

  Request& Input(const Operand& operand);
  // Replaces the input of this name, if there is one.
  Request& Input(const std::string& name, const Operand& operand);
  Request& Input(const std::string& name, const Numbers& numbers);

  // With no `inputs`, the first step takes the request's inputs in order, and a later step the
  // first output of the one before. `outputs` names the op's outputs; "" skips one.
  Request& Step(const Op& op, const std::vector<std::string>& inputs = {},
                const std::vector<std::string>& outputs = {});
  // Runs one of the server's named pipelines or networks in place of steps.
  Request& Pipeline(const std::string& name);
  // Gives the request its own copy of the state: each resident tensor NAME becomes NAME@KEY.
  Request& StateKey(const std::string& key);

  // Asks for a tensor in Response::outputs. The n-th output with no name is the last step's n-th.
  // A request that asks for nothing gets the last step's outputs.
  Request& Output(const std::string& name = "");
  // Writes it into memory of its dtype and shape, which is undefined if the request fails. A step
  // that would widen integers by default gives the destination's dtype instead.
  Request& Output(const std::string& name, const MutableView& destination);
  Request& Output(const std::string& name, Array& destination);
  Request& Output(const std::string& name, const ToResident& destination);

  // These two override the client's options. `device` is a name from Client::Info.
  Request& Place(Placement placement, const std::string& device = "");
  Request& Timeout(absl::Duration timeout);
  // Of waiting requests, the highest priority runs first.
  Request& Priority(int32_t priority);

 private:
  friend class Client;
  friend class Stream;

  std::unique_ptr<internal::RequestState> state_;
};

// How a request ran.
struct Execution {
  // How a Model step ran.
  struct Network {
    int step = 0;
    std::string name;
    std::string device;  // where it really ran: "cpu", "vulkan", "migraphx", "cuda", "openvino"
    uint32_t batch_size = 0;  // how many calls ran together, this one included
    absl::Duration compute;
  };

  Placement placement = Placement::kCpu;
  std::string device;
  std::string reason;
  std::vector<std::string> kernels;  // one entry for each step
  absl::Duration queue;
  absl::Duration copy_in;
  absl::Duration compute;
  absl::Duration copy_out;
  // Each group of steps that ran as one kernel, by their positions in the request.
  std::vector<std::vector<int>> fused;
  std::vector<Network> networks;
};

struct ResidentInfo {
  std::string name;
  TensorType type;
  uint64_t version = 0;
  std::string device;
  absl::Duration ttl = absl::InfiniteDuration();
  bool transient = false;
  bool lost = false;  // whether its elements were lost in a fault of the GPU that held them
};

// The way a tensor took between the caller and the server.
enum class Route : uint8_t {
  kInline,    // inside the message
  kStaged,    // through shared memory of the client's own
  kShared,    // by reference, where it lay
  kResident,  // nowhere: it stayed in the server
};

struct Response {
  // The outputs that were given no destination, in order, and their names.
  std::vector<Array> outputs;
  std::vector<std::string> names;
  // Each resident tensor that the request read or wrote, as the request left it.
  std::vector<ResidentInfo> residents;
  Execution execution;
  // One for each input, and for each output with a destination or without.
  std::vector<Route> input_routes;
  std::vector<Route> output_routes;

  // The output of this name, or null.
  Array* Find(std::string_view name);
  const Array* Find(std::string_view name) const;
};

}  // namespace tensormill::client
