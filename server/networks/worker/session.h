// One network in ONNX Runtime, on one device. Every failure is thrown, as the library's own are.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "network_worker.pb.h"
#include "onnxruntime_cxx_api.h"

namespace tensormill::networks {

// Before anything else here.
void OpenRuntime(const std::string& library);

class Session {
 public:
  // Reads the file at the path in `load` if `model` is empty. Describes the network in `reply`.
  Session(const wire::Load& load, std::string_view model, wire::Reply& reply);

  void Run(const wire::Run& run, std::span<std::byte> buffer, wire::Reply& reply);
  // Makes the current run fail soon. A signal handler may call it.
  void Stop() { run_options_.SetTerminate(); }

 private:
  void Log(OrtLoggingLevel level, std::string_view message);
  void Describe(wire::Reply& reply);

  int cpu_nodes_ = 0;
  int other_nodes_ = 0;
  Ort::Env& environment_;  // never released: after WebGPU has found no adapter, that crashes
  Ort::Session session_{nullptr};
  Ort::RunOptions run_options_;
  const Ort::MemoryInfo host_ = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU);
  std::vector<Ort::AllocatedStringPtr> names_;
  std::vector<const char*> input_names_;
  std::vector<const char*> output_names_;
};

}  // namespace tensormill::networks
