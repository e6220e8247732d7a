// Reads --models into catalogues, at the start and then on a thread of its own.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "kernels/core/mutex.h"
#include "server/engine/engine.h"
#include "server/service/catalogue.h"
#include "tensormill/v1/service.pb.h"

namespace tensormill::service {

// Thread-safe.
class Reloader {
 public:
  struct Options {
    std::filesystem::path directory;  // empty if there is none
    // Gives the folder's networks. Those of `previous` stay where their files are as they were, or
    // are broken.
    std::function<Networks(std::span<const ModelFile> files, const Networks& previous,
                           ModelReport& report)>
        load_networks;
  };

  // What a reload is to do beside reading the folder. An empty name is none.
  struct Wish {
    std::string load;
    std::string unload;
  };

  using Outcome = absl::StatusOr<v1::ReloadResponse>;
  using Done = absl::AnyInvocable<void(Outcome)>;

  Reloader(Options options, BufferPool& pool);
  // Waits for a reading that has begun, and fails those that have not.
  ~Reloader();

  // Once, before anything else. Here a broken pipeline is an error, since no older one can serve.
  absl::Status Start();

  std::shared_ptr<const Catalogue> catalogue() const;
  // Those that are in the folder now, loaded or not.
  absl::StatusOr<std::vector<ModelFile>> ListFiles() const;

  // Calls `done` once, from any thread, after a reading that began after this call. Wishes that
  // wait together share a reading.
  void Submit(Wish wish, Done done);
  // Blocks. The reading goes on if `still_wanted` fails.
  Outcome Await(Wish wish, Engine::StillWanted still_wanted);

 private:
  struct Waiting {
    Wish wish;
    Done done;
  };

  absl::StatusOr<std::shared_ptr<const Catalogue>> Read(const Catalogue& previous,
                                                        ModelNames unloaded) const;
  Outcome Reload(const std::vector<Waiting>& batch);
  void Publish(std::shared_ptr<const Catalogue> catalogue);
  void Serve();

  const Options options_;
  BufferPool& pool_;
  mutable Mutex mutex_;
  CondVar changed_;
  std::shared_ptr<const Catalogue> catalogue_ TM_GUARDED_BY(mutex_) = std::make_shared<Catalogue>();
  std::vector<Waiting> waiting_ TM_GUARDED_BY(mutex_);
  bool closing_ TM_GUARDED_BY(mutex_) = false;
  std::jthread thread_;  // from the first reload
};

void ToProto(const ModelError& error, v1::ModelError& message);

}  // namespace tensormill::service
