// Ties a request's tensors to memory and plans its steps. Whatever can be refused without running
// anything is refused here.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/plan.h"
#include "server/engine/request.h"
#include "server/engine/shared_view.h"

namespace tensormill {

// All the places where tensors live.
struct Stores {
  BufferPool& pool;
  SharedMemory& shared_memory;
  ResidentTable& residents;
};

// The request must hold its resident tensors' locks, and outlive this.
struct Binding {
  struct Source {
    std::optional<MappedView> view;
    std::optional<Resident> resident;
    const Block* block = nullptr;
    uint64_t element = 0;  // with none of the above, the one value of every element
  };

  struct Sink {
    std::optional<MappedView> view;
    const ResidentDestination* destination = nullptr;
    std::optional<Resident> replaced;
    ResidentTable::Reservation reservation;
    TensorType type;      // that the resident tensor will have
    bool on_gpu = false;  // where the resident tensor is or will be

    // Whether the result goes after the rows of `replaced`.
    bool appends() const { return replaced && destination->append; }
  };

  std::vector<Source> sources;  // for each input
  std::vector<Sink> sinks;      // for each of the program's outputs
  Signature signature;
  std::shared_ptr<const Plan> plan;
  bool durable = false;     // whether the reply waits for the disk
  int64_t reply_bytes = 0;  // at most, of the tensors in the reply
};

absl::StatusOr<Binding> Bind(const Request& request, const Stores& stores, PlanCache& plans);

// A GPU cannot update host memory in place, nor any memory between stages that can fail. Takes
// another plan if this one does.
absl::Status AdaptToGpu(const Request& request, Binding& binding, PlanCache& plans);

absl::Status MissingResident(const std::string& name);

// ABORTED unless the tensor has the `wanted` version, if there is one.
absl::Status CheckVersion(const std::string& name, const std::optional<Resident>& resident,
                          std::optional<uint64_t> wanted);

}  // namespace tensormill
