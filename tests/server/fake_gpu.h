// A device that runs nothing, and counts what it is asked.
#pragma once

#include <string>

#include "kernels/core/backend.h"

namespace tensormill {

class FakeGpu : public GpuDevice {
 public:
  explicit FakeGpu(std::string name) : name_(std::move(name)) {}

  const std::string& name() const override { return name_; }
  const std::string& description() const override { return name_; }
  int parallelism() const override { return 2; }
  int64_t WorkspaceBytes(std::span<const Kernel> /*kernels*/) const override { return 0; }
  JobReport Run(const Job& /*job*/) override { return {.outcome = Outcome::kLaunchFailed}; }
  absl::StatusOr<void*> Allocate(int64_t /*bytes*/) override {
    return absl::ResourceExhaustedError("");
  }
  void Free(void* /*data*/) override {}
  bool pins_pages() const override { return pins; }
  absl::Status Register(void* /*data*/, int64_t /*bytes*/, bool /*read_only*/) override {
    ++registrations;
    return absl::OkStatus();
  }
  void Unregister(void* /*data*/) override { ++unregistrations; }
  absl::Status health() const override { return status; }
  Usage usage() const override { return {}; }

  bool pins = true;
  int registrations = 0;
  int unregistrations = 0;
  absl::Status status;

 private:
  std::string name_;
};

}  // namespace tensormill
