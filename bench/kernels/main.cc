// Times the CPU back end beside a plain copy and other libraries, and prints a Markdown table.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <regex>
#include <thread>

#include "absl/strings/str_format.h"
#include "bench/kernels/stage.h"
#include "kernels/core/status_macros.h"
#include "kernels/cpu/backend.h"

namespace tensormill::bench {
namespace {

constexpr int kRounds = 3;
// OpenMP's and Eigen's threads spin for a while after their work.
constexpr std::chrono::milliseconds kPeerRest{30};

struct Settings {
  int threads = static_cast<int>(std::thread::hardware_concurrency());
  std::string filter;
  std::string target;
  bool sweep = false;
  bool peers = true;
  bool check = true;
  double seconds = 0.3;
  int64_t rotated_mib = 512;
};

struct Contender {
  double Quantile(double share) const {
    return seconds[static_cast<size_t>(share * static_cast<double>(seconds.size()))];
  }
  double Median() const { return Quantile(0.5); }
  std::string Cell() const {
    if (seconds.empty()) return remark;
    const double spread = (Quantile(0.75) - Quantile(0.25)) / 2 / Median();
    return absl::StrFormat("%.0f ±%.0f%%%s", Median() * 1e6, spread * 100, remark);
  }

  Call call;
  bool is_peer = false;
  std::string remark;
  std::vector<double> seconds;  // sorted
};

class Ratios {
 public:
  std::string Add(double ratio) {
    values_.push_back(ratio);
    return absl::StrFormat("%.2f", ratio);
  }

  void Print(const char* what) const {
    if (values_.empty()) return;
    double logs = 0;
    for (const double value : values_) logs += std::log(value);
    const auto [least, most] = std::minmax_element(values_.begin(), values_.end());
    absl::PrintF("\n%s: geometric mean %.2f over %d workloads, from %.2f to %.2f.\n", what,
                 std::exp(logs / static_cast<double>(values_.size())), values_.size(), *least,
                 *most);
  }

 private:
  std::vector<double> values_;
};

// Contenders take turns, so that a slow spell of the machine falls on all of them.
void Time(Stage& stage, std::span<Contender> contenders, double seconds) {
  for (int round = 0; round < kRounds; ++round) {
    for (Contender& contender : contenders) {
      if (!contender.call) continue;
      stage.SecondsOf(contender.call);  // wakes its threads
      for (double spent = 0; spent < seconds / kRounds; spent += contender.seconds.back()) {
        contender.seconds.push_back(stage.SecondsOf(contender.call));
      }
      if (contender.is_peer) std::this_thread::sleep_for(kPeerRest);
    }
  }
  for (Contender& contender : contenders) std::ranges::sort(contender.seconds);
}

absl::Status Run(const Settings& settings) {
  if (!settings.target.empty()) TM_RETURN_IF_ERROR(cpu::UseSimdTarget(settings.target));
  std::vector<Workload> workloads = settings.sweep ? SweepWorkloads() : MainWorkloads();
  const std::regex filter(settings.filter);
  std::erase_if(workloads, [&](const Workload& w) { return !std::regex_search(w.name, filter); });
  if (workloads.empty()) return Invalid("no workload's name matches --filter ", settings.filter);

  const std::unique_ptr<Backend> backend = cpu::MakeBackend({.threads = settings.threads});
  cpu::Pool floor_pool(settings.threads);
  Arena arena(settings.rotated_mib << 20);
  absl::PrintF("%s. Threads: %d. Medians in µs, ± half the interquartile range. Outputs %s.\n\n",
               backend->description(), settings.threads,
               settings.check ? "checked" : "not checked");
  absl::PrintF(
      "| workload | kernel | Tensormill | copy floor | ÷ floor | oneDNN | Eigen | peer ÷ "
      "Tensormill |\n"
      "|---|---|--:|--:|--:|--:|--:|--:|\n");
  Ratios to_floor;
  Ratios speedups;
  for (const Workload& workload : workloads) {
    TM_ASSIGN_OR_RETURN(const std::unique_ptr<Stage> stage, Stage::For(workload, *backend, arena));
    Contender contenders[] = {
        {stage->TensormillCall()},
        {stage->FloorCall(floor_pool)},
        {settings.peers ? OneDnnCall(workload, settings.threads) : Call(), true},
        {settings.peers ? EigenCall(workload, settings.threads) : Call(), true}};
    auto& [ours, floor, onednn, eigen] = contenders;
    if (settings.check) {
      if (const absl::Status status = stage->Check(ours.call); !status.ok()) {
        return At(status, workload.name);
      }
      for (Contender* peer : {&onednn, &eigen}) {
        if (peer->call && !stage->Check(peer->call).ok()) peer->remark = " (result differs)";
      }
      std::this_thread::sleep_for(kPeerRest);
    }
    Time(*stage, contenders, settings.seconds);

    double fastest_peer = INFINITY;
    for (const Contender* peer : {&onednn, &eigen}) {
      if (peer->call) fastest_peer = std::min(fastest_peer, peer->Median());
    }
    const double ratio = ours.Median() / floor.Median();
    absl::PrintF("| %s | %s | %s | %s | %s | %s | %s | %s |\n", workload.name, stage->kernel_name(),
                 ours.Cell(), floor.Cell(),
                 workload.IsScatter() ? absl::StrFormat("%.2f", ratio) : to_floor.Add(ratio),
                 onednn.Cell(), eigen.Cell(),
                 std::isinf(fastest_peer) ? "" : speedups.Add(fastest_peer / ours.Median()));
    std::fflush(stdout);
  }
  to_floor.Print("Time ÷ the copy floor's, scatters aside");
  speedups.Print("The faster peer's time ÷ Tensormill's");
  return absl::OkStatus();
}

}  // namespace
}  // namespace tensormill::bench

int main(int argc, char** argv) {
  tensormill::bench::Settings settings;
  CLI::App app("Times Tensormill's CPU kernels beside a plain copy, oneDNN and Eigen.");
  app.option_defaults()->always_capture_default();
  app.add_option("--threads", settings.threads, "For every contender")->check(CLI::Range(1, 1024));
  app.add_option("--filter", settings.filter,
                 "Only workloads whose name has this regular expression")
      ->check([](const std::string& text) -> std::string {
        try {
          std::regex{text};
        } catch (const std::regex_error& error) {
          return error.what();
        }
        return "";
      });
  app.add_option("--target", settings.target,
                 "An instruction set other than the best, such as AVX2");
  app.add_flag("--sweep", settings.sweep,
               "Awkward shapes and types, instead of the main workloads");
  app.add_flag("!--no-peers", settings.peers, "Leave out oneDNN and Eigen");
  app.add_flag("!--no-check", settings.check, "Do not compare outputs with the reference");
  app.add_option("--seconds", settings.seconds, "For each contender on each workload")
      ->check(CLI::PositiveNumber);
  app.add_option("--rotate", settings.rotated_mib, "MiB that inputs and outputs rotate through")
      ->check(CLI::Range(0, 1 << 16));
  CLI11_PARSE(app, argc, argv);

  const absl::Status status = tensormill::bench::Run(settings);
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
  return status.ok() ? 0 : 1;
}
