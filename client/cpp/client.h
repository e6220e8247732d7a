// Tensormill's C++ client. docs/cpp.md is the guide.
//
//   Client client;
//   absl::StatusOr<Array> classes = client.ArgMax(View(scores, {1, 80, 8400}), {1});
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/array.h"
#include "client/cpp/request.h"

namespace tensormill::client {

// $TENSORMILL_ADDRESS, else the server's default Unix socket if it exists, else 127.0.0.1:50051.
std::string DefaultAddress();

// Paths of PEM files.
struct Tls {
  std::string ca;    // that signed the server's certificate; empty means the system's
  std::string cert;  // with `key`, for a server that asks who calls
  std::string key;
};

struct ClientOptions {
  // "HOST:PORT", "unix:PATH", or a path that starts with / or a dot. Empty means DefaultAddress().
  std::string address;
  // For requests that do not set their own.
  Placement placement = Placement::kAuto;
  absl::Duration timeout = absl::InfiniteDuration();
  // False sends every tensor inline.
  bool use_shared_memory = true;
  // Has no effect: the client's memory has no name that another user could open.
  uint32_t shared_memory_mode = 0600;
  // Over gRPC, false makes each Run a unary call, which is slower, but which a proxy can balance.
  // One with over 1 MiB inline always is.
  bool reuse_streams = true;
  // Sends calls in turn to every host that the address names, as unary calls with inline tensors.
  bool balance = false;
  // Set it, even to {}, for a server with --tls-cert.
  std::optional<Tls> tls;
  // For a server with --token-file.
  std::string token;
  // False speaks gRPC also on a Unix socket that offers the direct protocol.
  bool use_direct = true;
};

// A file in the server's --models that could not be loaded.
struct ModelError {
  std::string name;
  std::string message;  // the file, its line if it has lines, and the cause
  bool old_version_serves = false;
};

// The pipelines and networks that a reload changed, by name.
struct ReloadReport {
  std::vector<std::string> added;
  std::vector<std::string> replaced;
  std::vector<std::string> removed;
  std::vector<std::string> unloaded;  // out of service until KServe's load call
  std::vector<ModelError> errors;
};

struct ServerInfo {
  struct Device {
    std::string name;  // "cpu", or a GPU such as "hip:0"
    std::string description;
    uint32_t parallelism = 0;  // threads on the CPU, streams on a GPU
    std::string failure;       // why it has left service; empty while it works
  };
  struct UnusedBackend {
    std::string name;
    std::string reason;
  };
  // Where resident tensors are saved.
  struct Store {
    std::string directory;  // empty if they are not
    absl::Duration save_interval;
    std::string failure;  // why saving fails; empty while it works
  };

  // A file NAME.onnx in the server's --models.
  struct Network {
    struct Tensor {
      std::string name;
      TensorType type;  // a size of -1 is free
    };

    std::string name;
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    std::string device;   // where Placement::kAuto would run it now; empty while it cannot run
    std::string failure;  // why it was not loaded, or a worker is not up; empty while all is well
    uint32_t max_batch = 0;  // the most rows that concurrent calls are joined to; 0 if they are not
  };

  // A pipeline's file in the server's --models.
  struct Pipeline {
    struct Input {
      std::string name;
      TensorType type;  // a size of -1 is free
      std::string description;
      bool has_default = false;      // whether a call may leave it out
      std::string resident;          // the resident tensor that is its default, if one is
      Dims example_shape;            // one that the steps accept
      bool is_picture_file = false;  // whether it takes the bytes of a JPEG or PNG file
    };

    std::string name;
    std::string description;
    std::vector<Input> inputs;
    std::vector<Network::Tensor> outputs;
    std::string failure;  // why it cannot be called; empty if it can
  };

  std::string version;
  std::vector<Device> devices;  // the CPU first
  std::vector<UnusedBackend> unused_backends;
  uint64_t max_message_bytes = 0;
  uint64_t memory_limit_bytes = 0;
  uint64_t resident_limit_bytes = 0;
  uint32_t max_stream_requests = 0;
  // Globs of the segments that this caller may use.
  std::vector<std::string> shared_memory_read;
  std::vector<std::string> shared_memory_write;
  std::vector<std::string> pipelines;
  bool calibrated = false;  // whether Placement::kAuto has measured the host yet
  Store store;
  std::vector<Network> networks;
  std::vector<Pipeline> pipeline_details;
  std::vector<ModelError> model_errors;  // of the last reading of --models
};

// What IndexReduce and TopK find.
struct Selection {
  Array indices;
  Array values;
};

// What Nms picks. Each is padded after the first `count`.
struct Detections {
  Array indices;
  Array count;
  Array rows;
};

// What Image gives with `window`: the x0, y0, x1, y1 at which each crop lies in its image.
struct Images {
  Array images;
  Array windows;
};

// What Components finds, largest first. Boxes and areas are 0 after the first `count`.
struct Regions {
  Array boxes;
  Array areas;
  Array count;
};

namespace internal {
class Dispatcher;
}

// Keeps several requests in flight from one thread. Replies come in the order sent, and requests
// that share a resident tensor run in that order. Nothing ever runs twice. Not thread-safe.
class Stream {
 public:
  Stream(Stream&& other) noexcept;
  Stream& operator=(Stream&& other) noexcept;
  // Cancels what is still in flight.
  ~Stream();

  // Returns once the request is on its way, and waits while the server has no room for it. Ordinary
  // inputs, earlier results among them, may then change; shared arrays and all destinations are in
  // use until the reply is received. Each Send that succeeds is owed one Receive. Over gRPC, a
  // request with over 1 MiB inline runs alone, within Send, after those before it.
  absl::Status Send(const Request& request);
  // The result of the oldest request. Its failure does not affect the others, but a lost connection
  // fails all that were on it; once those failures have been received, Send connects again.
  absl::StatusOr<Response> Receive();
  // How many requests have been sent and not received.
  size_t pending() const;

 private:
  friend class Client;
  struct State;

  explicit Stream(std::shared_ptr<internal::Dispatcher> dispatcher);

  std::unique_ptr<State> state_;
};

// Calls one server. It connects at the first call, and again after a loss. A call that the loss
// interrupts is sent once more, unless it might change a resident tensor. Failures carry the
// server's code and message.
//
// Thread-safe. Copies share the connections. A child of fork() makes its own, but its calls over
// gRPC are FAILED_PRECONDITION if the parent had made one with any client.
class Client {
 public:
  Client() : Client(ClientOptions{}) {}
  explicit Client(std::string address) : Client(ClientOptions{.address = std::move(address)}) {}
  explicit Client(const ClientOptions& options);

  const std::string& address() const;

  // An array of zeros in shared memory. It and every view of it pass by reference, as inputs and
  // outputs, or inline if the server cannot use it. RESOURCE_EXHAUSTED if the host has no room.
  // A child of fork() shares it. If a call that writes to it ends with no answer from the server,
  // it becomes an ordinary array, which the server can no longer reach.
  absl::StatusOr<Array> SharedArray(DType dtype, Dims shape) const;

  absl::StatusOr<Array> Reduce(const Operand& x, const ReduceOp& op) const;
  absl::StatusOr<Selection> IndexReduce(const Operand& x, const IndexReduceOp& op) const;
  // IndexReduce's indices alone. No axes means all.
  absl::StatusOr<Array> ArgMax(const Operand& x, Dims axes = {}) const;
  absl::StatusOr<Array> ArgMin(const Operand& x, Dims axes = {}) const;
  absl::StatusOr<Selection> TopK(const Operand& x, const TopKOp& op) const;
  absl::StatusOr<Array> Scatter(const Operand& data, const Operand& indices, const Operand& updates,
                                const ScatterOp& op = {}) const;
  absl::StatusOr<Array> Gather(const Operand& data, const Operand& indices,
                               const GatherOp& op = {}) const;
  // `more` holds the scale, the zero point and the old value, for an `op` that takes them.
  absl::StatusOr<Array> Reorder(const Operand& x, const ReorderOp& op,
                                const std::vector<Operand>& more = {}) const;
  absl::StatusOr<Array> Map(const Operand& a, const Operand& b, const MapOp& op) const;
  absl::StatusOr<Array> Unary(const Operand& x, const UnaryOp& op) const;
  absl::StatusOr<Array> Where(const Operand& condition, const Operand& a, const Operand& b,
                              const WhereOp& op = {}) const;
  absl::StatusOr<Array> Concat(const std::vector<Operand>& xs, const ConcatOp& op = {}) const;
  absl::StatusOr<Array> Softmax(const Operand& x, const SoftmaxOp& op = {}) const;
  absl::StatusOr<Array> Matmul(const Operand& a, const Operand& b, const MatmulOp& op = {}) const;
  absl::StatusOr<Array> Resize(const Operand& x, const ResizeOp& op) const;
  absl::StatusOr<Array> Blur(const Operand& x, const BlurOp& op) const;
  absl::StatusOr<Array> Morphology(const Operand& x, const MorphologyOp& op) const;
  absl::StatusOr<Regions> Components(const Operand& masks, const ComponentsOp& op) const;
  // `file` holds the bytes of a JPEG or PNG file, as uint8 with one axis.
  absl::StatusOr<Array> Decode(const Operand& file, const DecodeOp& op = {}) const;
  absl::StatusOr<Array> Image(const Operand& frames, const ImageOp& op,
                              const std::optional<Operand>& crops = std::nullopt) const;
  // Image with `window` set.
  absl::StatusOr<Images> ImageWithWindows(const Operand& frames, ImageOp op,
                                          const std::optional<Operand>& crops = std::nullopt) const;
  // `more` holds the class ids and the window, for an `op` that takes them.
  absl::StatusOr<Detections> Nms(const Operand& boxes, const Operand& scores, float score_threshold,
                                 float iou_threshold, const NmsOp& op,
                                 const std::vector<Operand>& more = {}) const;
  // Runs one of the server's networks. Response::Find takes the names of its outputs, and "sizes"
  // for the one that `max_size` adds.
  absl::StatusOr<Response> Model(const std::vector<Operand>& inputs, const ModelOp& op) const;

  absl::StatusOr<Response> Run(const Request& request) const;
  // Checks a request and gives the type of each output, but sends no elements and runs nothing.
  // For a network it goes by what the file declares. Sizes that only a run can tell are -1.
  absl::StatusOr<std::vector<TensorType>> Plan(const Request& request) const;
  Stream OpenStream() const;

  absl::StatusOr<ResidentInfo> PutResident(const ToResident& destination,
                                           const Operand& value) const;
  absl::StatusOr<Array> GetResident(const std::string& name) const;
  // Sorted by name. Waits for earlier requests that write the listed tensors.
  absl::StatusOr<std::vector<ResidentInfo>> ListResidents(const std::string& prefix = "") const;
  absl::Status DeleteResident(const std::string& name,
                              std::optional<uint64_t> if_version = std::nullopt) const;

  absl::StatusOr<ServerInfo> Info() const;
  // Has the server read --models again. A broken file does not fail the call: it is in `errors`.
  // `timeout` stands in for the client's, since a network can take minutes to load.
  absl::StatusOr<ReloadReport> Reload(absl::Duration timeout = absl::InfiniteDuration()) const;
  // OK if the server says that it is serving.
  absl::Status Health() const;

 private:
  std::shared_ptr<internal::Dispatcher> dispatcher_;
};

}  // namespace tensormill::client
