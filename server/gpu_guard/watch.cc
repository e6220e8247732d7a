#include "server/gpu_guard/watch.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <limits>
#include <string_view>
#include <utility>

#include "server/gpu_guard/crash_record.h"

namespace tensormill::gpu_guard {

struct Suspect {
  const std::string word;
  const std::string name;
  std::atomic<int64_t> linger_ms;  // how long it stays under suspicion after a call
  Suspect* next = nullptr;
  std::atomic<int> calls = 0;
  std::atomic<int64_t> last_call_ms = std::numeric_limits<int64_t>::min();
};

namespace {

// The runtime's thread can hear of a queue's error after the job's caller has seen its end.
constexpr int64_t kLingerMs = 2'000;
// The driver resets a device that hangs only after a timeout of its own.
constexpr int64_t kLostLingerMs = 120'000;
constexpr std::array kFatalSignals = {SIGABRT, SIGSEGV, SIGILL};
constexpr size_t kMaxNoted = 32;

std::atomic<Suspect*> all_suspects = nullptr;
thread_local Suspect* called_suspect = nullptr;
const std::vector<CrashWriter>* writers = nullptr;
std::array<struct sigaction, NSIG> earlier_actions;

int64_t NowMs() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

// Fills `found`, the likeliest first, and returns how many there are.
size_t FindSuspects(int signal, std::array<const Suspect*, kMaxNoted>& found) {
  if (called_suspect != nullptr) {
    found[0] = called_suspect;
    return 1;
  }
  if (signal != SIGABRT) return 0;
  const int64_t now_ms = NowMs();
  size_t count = 0;
  int64_t latest_ms = std::numeric_limits<int64_t>::min();
  for (const Suspect* one = all_suspects; one != nullptr && count < kMaxNoted; one = one->next) {
    const int64_t at_ms = one->calls > 0 ? std::numeric_limits<int64_t>::max() : +one->last_call_ms;
    if (at_ms <= now_ms - one->linger_ms) continue;
    found[count++] = one;
    if (at_ms <= latest_ms) continue;
    latest_ms = at_ms;
    std::swap(found[0], found[count - 1]);
  }
  return count;
}

void Print(std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (write(STDERR_FILENO, part.data(), part.size()) < 0) return;
  }
}

void NoteCrash(int signal) {
  std::array<const Suspect*, kMaxNoted> found{};
  const size_t count = FindSuspects(signal, found);
  if (count == 0) return;
  std::array<std::string_view, kMaxNoted> words;
  for (size_t i = 0; i < count; ++i) words[i] = found[i]->word;
  const auto noted = std::ranges::find_if(*writers, [&](const CrashWriter& writer) {
    return writer.Append(time(nullptr), std::span(words).first(count));
  });
  Print({"the server has crashed while using ", found[0]->name});
  for (size_t i = 1; i < count; ++i) Print({" and ", found[i]->name});
  if (noted == writers->end()) return Print({", and this could not be noted for the next start\n"});
  Print({"; this is noted in ", noted->file().native(), "\n"});
}

void OnFatalSignal(int signal, siginfo_t* info, void* /*context*/) {
  static std::atomic<bool> begun = false;
  static std::atomic<bool> ended = false;
  const bool is_fault = info->si_code > 0;
  // A sender outside this PID namespace shows as 0.
  if (is_fault || info->si_pid == getpid()) {
    if (!begun.exchange(true)) {
      NoteCrash(signal);
      ended = true;
    }
    // A second thread that crashes must not end the process before the note is written.
    for (int waited_ms = 0; !ended && waited_ms < 5000; ++waited_ms) poll(nullptr, 0, 1);
  }
  sigaction(signal, &earlier_actions[signal], nullptr);
  if (!is_fault) raise(signal);  // a fault comes again by itself, with its address
}

Suspect& AddSuspect(std::string word, std::string name, int64_t linger_ms) {
  auto* suspect = new Suspect{std::move(word), std::move(name), linger_ms, all_suspects};
  while (!all_suspects.compare_exchange_weak(suspect->next, suspect)) {
  }
  return *suspect;
}

class WatchedGpu final : public GpuDevice {
 public:
  WatchedGpu(std::unique_ptr<GpuDevice> device, Suspect& suspect)
      : device_(std::move(device)), suspect_(suspect) {}

  const std::string& name() const override { return device_->name(); }
  const std::string& description() const override { return device_->description(); }
  int parallelism() const override { return device_->parallelism(); }
  int64_t WorkspaceBytes(std::span<const Kernel> kernels) const override {
    return device_->WorkspaceBytes(kernels);
  }
  bool pins_pages() const override { return device_->pins_pages(); }
  absl::Status health() const override { return device_->health(); }
  Usage usage() const override { return device_->usage(); }

  JobReport Run(const Job& job) override {
    const AtWork at_work(suspect_);
    const JobReport report = device_->Run(job);
    if (report.outcome == Outcome::kDeviceLost) suspect_.linger_ms = kLostLingerMs;
    return report;
  }

  absl::StatusOr<void*> Allocate(int64_t bytes) override {
    const AtWork at_work(suspect_);
    return device_->Allocate(bytes);
  }

  void Free(void* data) override {
    const AtWork at_work(suspect_);
    device_->Free(data);
  }

  absl::Status Register(void* data, int64_t bytes, bool read_only) override {
    const AtWork at_work(suspect_);
    return device_->Register(data, bytes, read_only);
  }

  void Unregister(void* data) override {
    const AtWork at_work(suspect_);
    device_->Unregister(data);
  }

 private:
  const std::unique_ptr<GpuDevice> device_;
  Suspect& suspect_;
};

}  // namespace

void NoteCrashesIn(const std::vector<std::filesystem::path>& files) {
  writers = new std::vector<CrashWriter>(files.begin(), files.end());
  struct sigaction action {};
  action.sa_sigaction = OnFatalSignal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigfillset(&action.sa_mask);
  for (const int signal : kFatalSignals) sigaction(signal, &action, &earlier_actions[signal]);
}

Suspect& AddModuleSuspect(std::string word, std::string name) {
  return AddSuspect(std::move(word), std::move(name), 0);
}

Suspect& AddDeviceSuspect(std::string word, std::string name) {
  return AddSuspect(std::move(word), std::move(name), kLingerMs);
}

AtWork::AtWork(Suspect& suspect) : suspect_(suspect) {
  ++suspect_.calls;
  called_suspect = &suspect_;
}

AtWork::~AtWork() {
  called_suspect = nullptr;
  suspect_.last_call_ms.store(NowMs(), std::memory_order_relaxed);
  --suspect_.calls;
}

std::unique_ptr<GpuDevice> Watch(std::unique_ptr<GpuDevice> device, Suspect& suspect) {
  return std::make_unique<WatchedGpu>(std::move(device), suspect);
}

}  // namespace tensormill::gpu_guard
