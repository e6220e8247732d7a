#include "server/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"

namespace tensormill {
namespace {

// No limit is written as "max" or -1, or the file is missing.
std::optional<int64_t> ReadLimit(std::istream&& file) {
  int64_t value = 0;
  return file >> value && value > 0 ? std::optional(value) : std::nullopt;
}

template <typename Number>
void Tighten(std::optional<Number>& limit, std::optional<Number> other) {
  if (other) limit = std::min(limit.value_or(*other), *other);
}

void ReadGroup(const std::filesystem::path& group, CgroupLimits& limits) {
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    Tighten(limits.memory_bytes, ReadLimit(std::ifstream(group / name)));
  }
  double quota_us = 0;
  double period_us = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota_us >> period_us)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota_us;
    std::ifstream(group / "cpu.cfs_period_us") >> period_us;
  }
  if (quota_us > 0 && period_us > 0) Tighten(limits.cores, std::optional(quota_us / period_us));
}

}  // namespace

CgroupLimits ReadCgroupLimits(const std::filesystem::path& root) {
  CgroupLimits limits;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // Each line is id:controllers:path, and version 2 has no controllers.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    std::filesystem::path group = root / "sys/fs/cgroup" / fields[1];
    ReadGroup(group, limits);
    for (const auto& part : std::filesystem::path(fields[2]).relative_path()) {
      ReadGroup(group /= part, limits);
    }
  }
  return limits;
}

int AvailableCores() {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  // Rounded down: threads beyond the quota would get the whole group throttled.
  return std::clamp(static_cast<int>(ReadCgroupLimits().cores.value_or(cores)), 1, cores);
}

int64_t MaxOpenFiles() { return sysconf(_SC_OPEN_MAX); }

std::filesystem::path InstallPrefix() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

int64_t AvailableMemoryBytes() {
  const int64_t machine_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min(machine_bytes, ReadCgroupLimits().memory_bytes.value_or(machine_bytes));
}

}  // namespace tensormill
