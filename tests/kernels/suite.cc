#include "tests/kernels/suite.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <latch>
#include <thread>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"

namespace tensormill::conformance {
namespace {

using reference::Case;
using reference::Family;

uint32_t NumberFromEnvironment(const char* name, uint32_t otherwise) {
  const char* text = std::getenv(name);
  uint32_t number = otherwise;
  if (text != nullptr && !absl::SimpleAtoi(text, &number)) {
    std::fprintf(stderr, "%s is \"%s\", expected a whole number\n", name, text);
    std::exit(EXIT_FAILURE);
  }
  return number;
}

uint32_t FirstSeed() { return NumberFromEnvironment("TENSORMILL_TEST_SEED", 1); }

std::string OnlyCase() {
  const char* id = std::getenv("TENSORMILL_TEST_CASE");
  return id == nullptr ? "" : id;
}

std::string Heading(const Family& family, const Case& test) {
  return absl::StrCat(family.seed ? absl::StrCat("TENSORMILL_TEST_SEED=", *family.seed, " ") : "",
                      "TENSORMILL_TEST_CASE=", test.id, "\n", reference::Describe(test));
}

// While it lives, a fatal signal prints the note, and then goes to whatever handled it before.
class CrashNote {
 public:
  CrashNote() {
    struct sigaction action = {};
    action.sa_handler = Print;
    for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &action, &earlier_[i]);
  }
  CrashNote(const CrashNote&) = delete;
  CrashNote& operator=(const CrashNote&) = delete;
  ~CrashNote() { Restore(); }

  void Set(const std::string& heading) { note_ = "\nCrashed in " + heading; }

 private:
  static constexpr std::array kSignals = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};

  static void Restore() {
    for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &earlier_[i], nullptr);
  }
  // The signal comes again once this returns.
  static void Print(int /*signal*/) {
    std::ignore = write(STDERR_FILENO, note_.data(), note_.size());
    Restore();
  }

  static inline std::array<struct sigaction, kSignals.size()> earlier_;
  static inline std::string note_;
};

absl::StatusOr<std::vector<Trial>> SampleOfTrials() {
  std::vector<Family> families = reference::RandomFamilies(FirstSeed(), /*percent=*/2);
  families.push_back(reference::ListedFamily());
  std::vector<Trial> trials;
  absl::Status status;
  for (const Family& family : families) {
    family.make([&](Case test) {
      absl::StatusOr<Trial> trial = Trial::For(std::move(test));
      status.Update(trial.status());
      if (trial.ok()) trials.push_back(*std::move(trial));
    });
  }
  TM_RETURN_IF_ERROR(status);
  return trials;
}

}  // namespace

std::vector<Family> AllFamilies() {
  std::vector<Family> families = reference::FixedFamilies();
  const uint32_t rounds = NumberFromEnvironment("TENSORMILL_TEST_ROUNDS", 1);
  for (uint32_t round = 0; round < rounds; ++round) {
    std::ranges::move(reference::RandomFamilies(FirstSeed() + round), std::back_inserter(families));
  }
  if (const std::string id = OnlyCase(); !id.empty()) {
    // With none left, GoogleTest fails the suite for having no parameters.
    std::erase_if(families,
                  [&](const Family& family) { return !absl::StartsWith(id, family.name + "/"); });
  }
  return families;
}

std::optional<std::string> ReasonToSkip(const Family& family) {
  if (!family.huge || NumberFromEnvironment("TENSORMILL_TEST_HUGE", 0) != 0) return std::nullopt;
  return "tensors past 2^31 elements run only with TENSORMILL_TEST_HUGE=1";
}

absl::Status CheckFamily(const Family& family, const std::function<absl::Status(Trial&)>& check) {
  constexpr int kMostShown = 4;
  const std::string only = OnlyCase();
  CrashNote crash_note;
  int count = 0;
  int failed = 0;
  std::string failures;
  family.make([&](Case test) {
    if (!only.empty() && test.id != only) return;
    ++count;
    const std::string heading = Heading(family, test);
    crash_note.Set(heading);
    absl::StatusOr<Trial> trial = Trial::For(std::move(test));
    const absl::Status status = trial.ok() ? check(*trial) : trial.status();
    if (!status.ok() && ++failed <= kMostShown) {
      absl::StrAppend(&failures, "\n", heading, "  FAILED: ", status.message(), "\n");
    }
  });
  if (count == 0) return absl::NotFoundError("no case was run");
  if (failed == 0) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(failed, " of ", count, " cases failed\n", failures));
}

absl::Status CheckConcurrently(int threads, const std::function<Runner(int)>& make_runner) {
  TM_ASSIGN_OR_RETURN(const std::vector<Trial> trials, SampleOfTrials());
  std::vector<std::string> failures(threads);
  std::latch start(threads);
  const auto work = [&](int thread) {
    Runner runner = make_runner(thread);
    start.arrive_and_wait();
    // Each case is taken by two threads, which come to it from opposite ends.
    const int pairs = (threads + 1) / 2;
    std::vector<Trial> own;
    for (size_t i = thread / 2; i < trials.size(); i += pairs) own.push_back(trials[i]);
    if (thread % 2 != 0) std::ranges::reverse(own);
    for (Trial& trial : own) {
      const absl::Status status = trial.RunOnce(runner);
      if (status.ok()) continue;
      failures[thread] = absl::StrCat(trial.test().id, "\n", reference::Describe(trial.test()),
                                      "  FAILED: ", status.message());
      return;
    }
  };
  std::vector<std::jthread> workers;
  workers.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) workers.emplace_back(work, thread);
  workers.clear();
  std::erase(failures, "");
  return failures.empty() ? absl::OkStatus() : absl::InternalError(absl::StrJoin(failures, "\n"));
}

}  // namespace tensormill::conformance
