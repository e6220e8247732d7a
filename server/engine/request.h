// A request and its result, as every door hands them to the engine. Fields mean what they do in
// the .proto files.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "kernels/core/ops.h"
#include "kernels/core/tensor.h"
#include "server/engine/deadline.h"
#include "server/memory/buffer_pool.h"
#include "server/memory/residents.h"
#include "server/memory/shared_memory.h"

namespace tensormill {

inline constexpr int kMaxSteps = 256;
inline constexpr int kMaxTensors = 256;  // inputs, and outputs
inline constexpr int kMaxNameBytes = 255;

// What an element can take in a message's list of numbers.
inline int MaxValueBytes(DType dtype) {
  if (IsFloat(dtype)) return std::max(ElementBytes(dtype), 4);
  return ((IsSigned(dtype) ? 64 : 8 * ElementBytes(dtype)) + 6) / 7;
}

// Dense elements. Shared, so that a named pipeline's constants are not copied.
using InlineData = std::shared_ptr<const Block>;

struct Fill {
  Scalar value;
};

struct SharedView {
  std::string name;
  uint64_t offset_bytes = 0;
  Dims stride_bytes;
  std::optional<uint64_t> max_bytes;
  uint64_t attached = 0;
  std::shared_ptr<Segment> segment;  // what that number stands for, if the door knows it
};

struct ResidentSource {
  std::string name;
  std::optional<Scalar> initial;
  std::string initial_from;
  std::optional<DType> dtype;  // with `initial_from`, which leaves the shape open
  std::string unkeyed_name;    // what `name` was before a state key, if there is one

  bool has_initial() const { return initial || !initial_from.empty(); }
};

// What an input must be.
struct InputRule {
  TensorType type;  // a size of -1 fits any
  Dims ascending_axes;
  std::string description;
  bool any_shape = false;

  absl::Status Check(const TensorType& given) const;
};

struct Input {
  std::string name;
  std::optional<TensorType> type;
  std::shared_ptr<const InputRule> rule;  // of a named pipeline
  std::variant<std::monostate, InlineData, Fill, SharedView, ResidentSource> source;
  int step = -1;  // see ProgramInput
};

struct ResidentDestination {
  enum class Location : uint8_t { kDefault, kHost, kGpu };

  std::string name;
  std::optional<uint64_t> if_version;
  Location location = Location::kDefault;
  std::optional<double> ttl_seconds;
  bool append = false;
  bool durable = false;
  std::optional<bool> transient;
};

struct Output {
  std::string name;
  std::optional<TensorType> expected;  // a size of -1 fits any
  std::variant<std::monostate, SharedView, ResidentDestination> destination;  // or the reply
  bool extra = false;
};

// A list of steps that never changes. Copies share it, and the plans that were made for it.
class Steps {
 public:
  Steps() = default;
  explicit Steps(std::vector<Step> steps);
  Steps(std::initializer_list<Step> steps) : Steps(std::vector<Step>(steps)) {}

  std::span<const Step> list() const { return list_ ? *list_ : std::span<const Step>(); }
  // No other list ever has it.
  uint64_t id() const { return id_; }
  bool has_networks() const { return has_networks_; }

 private:
  std::shared_ptr<const std::vector<Step>> list_;
  uint64_t id_ = 0;
  bool has_networks_ = false;
};

enum class Placement : uint8_t { kAuto, kCpu, kGpu };

// What the thread that submits a request has to do otherwise, which decides whether it may run it.
enum class CallerThread : uint8_t {
  kOwn,          // nothing
  kReplaceable,  // what another takes over, for up to Engine::Options::borrowed_threads
  kShared,       // what would wait for it, so it runs only a quick one
};

struct Request {
  std::vector<Input> inputs;
  Steps steps;
  std::vector<Output> outputs;
  Placement placement = Placement::kAuto;
  std::string device;
  int priority = 0;
  bool plan_only = false;
  bool replies_with_values = false;  // which take more memory than raw bytes
  // The resident tensors that the request writes count as missing; are deleted in place of that.
  bool starts_state = false;
  bool ends_state = false;
  CallerThread thread = CallerThread::kReplaceable;
  Peer peer;
  Deadline deadline;
};

struct PhaseTimes {
  double queue_seconds = 0;
  double copy_in_seconds = 0;
  double compute_seconds = 0;
  double copy_out_seconds = 0;
};

struct NetworkRun {
  int step = 0;
  std::string name;
  std::string device;
  int batch_size = 0;
  double seconds = 0;
};

struct Result {
  struct Output {
    std::string name;
    TensorType type;
    Block data;           // of an output that goes to the reply
    Block values_buffer;  // with `replies_with_values`: MaxValueBytes for each element
  };

  // With a failure, only the members from `device` on mean anything.
  absl::Status status;
  std::vector<Output> outputs;
  std::vector<ResidentInfo> residents;
  std::vector<std::string> kernels;     // for each step
  std::vector<std::vector<int>> fused;  // the steps of each kernel that ran several
  std::string reason;

  std::string device;  // empty if none was chosen
  bool on_gpu = false;
  std::vector<NetworkRun> networks;  // those that have answered
  std::optional<Outcome> fallback;   // what went wrong on the GPU that was tried first
  PhaseTimes times;
};

}  // namespace tensormill
