// Notes which GPUs were at work when the process crashes.
//
// Nothing is written until then, by a signal handler. So a request pays only for a counter and a
// look at the clock, and SIGKILL, the OOM killer and a power cut leave no note. These do:
//
// - SIGABRT, SIGSEGV or SIGILL in a thread that is calling a module, against that suspect alone.
// - SIGABRT in any other thread, which may be the runtime's, against all that are or just were at
//   work.
//
// A signal that another process sent does not. The process dies of its signal as it would have.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "kernels/core/backend.h"

namespace tensormill::gpu_guard {

// From now on, a crash is noted in the first of these files that takes it. Call it at most once.
void NoteCrashesIn(const std::vector<std::filesystem::path>& files);

struct Suspect;

// `word` is for the record and `name` for the log. Suspects last as long as the process, since a
// runtime's threads do. A device stays under suspicion for a moment after its work has ended.
Suspect& AddModuleSuspect(std::string word, std::string name);
Suspect& AddDeviceSuspect(std::string word, std::string name);

// While one exists, its thread is calling the suspect.
class AtWork {
 public:
  explicit AtWork(Suspect& suspect);
  AtWork(const AtWork&) = delete;
  AtWork& operator=(const AtWork&) = delete;
  ~AtWork();

 private:
  Suspect& suspect_;
};

// The same device, with the suspect at work during each call that reaches the runtime.
std::unique_ptr<GpuDevice> Watch(std::unique_ptr<GpuDevice> device, Suspect& suspect);

}  // namespace tensormill::gpu_guard
