// A network with its scheduler, and a runner for each worker that it may have.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "server/networks/runner.h"

namespace tensormill::networks {

class ServedNetwork final : public Network {
 public:
  ServedNetwork(Shared& shared, Source source);
  ~ServedNetwork() override { Stop(); }

  // Once, before anything else. Blocks until the CPU's worker has loaded the network.
  absl::Status Start();
  // Ends its workers and its threads, so none of those may call this.
  void Stop();

  std::span<const DeclaredTensor> inputs() const override { return inputs_; }
  std::span<const DeclaredTensor> outputs() const override { return outputs_; }
  void Submit(NetworkCall call, Done done) override {
    scheduler_.Submit({std::move(call), std::move(done)});
  }
  NetworkState state() const override { return scheduler_.state(); }

  const std::string& name() const { return source_.name; }
  // Whether `path` leads to the files that it was loaded from, as they were then.
  bool IsUpToDate(const std::filesystem::path& path) const;
  // Null if it has been overwritten.
  const File* intact_file() const;
  BatchScheduler& scheduler() { return scheduler_; }
  const std::vector<std::unique_ptr<Runner>>& runners() const { return runners_; }

 private:
  absl::Status Loaded(const absl::StatusOr<wire::Reply>& reply);
  absl::Status Describe(const wire::Reply& reply);
  absl::Status CheckCanBatch() const;

  Shared& shared_;
  const Source source_;
  const uint64_t content_stamp_;  // of its file, from before the first load
  BatchScheduler scheduler_;
  CpuSlots::Share cpu_{shared_.cpu_slots};

  // The first load sets these.
  absl::Status first_load_;
  std::optional<uint64_t> fingerprint_;
  uint64_t stamp_ = 0;
  std::vector<std::string> data_files_;
  std::vector<DeclaredTensor> inputs_;
  std::vector<DeclaredTensor> outputs_;

  std::vector<std::unique_ptr<Runner>> runners_;
};

}  // namespace tensormill::networks
