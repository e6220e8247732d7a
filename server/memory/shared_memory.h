// Who may use which segments, and the mappings that are kept between requests.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/mutex.h"
#include "server/memory/peer.h"
#include "server/memory/segment.h"

namespace tensormill {

// Thread-safe.
class SharedMemory {
 public:
  enum class Access : uint8_t { kRead, kWrite };

  struct Options {
    std::filesystem::path directory = "/dev/shm";
    // Segments that any caller may use with the server's own rights.
    std::vector<std::string> read_grants;
    std::vector<std::string> write_grants;
    bool allow_tcp = false;
    size_t max_kept = 1024;  // past this, the mapping that has waited longest is let go
  };

  explicit SharedMemory(Options options) : options_(std::move(options)) {}

  const Options& options() const { return options_; }
  // The names that may be used: the grants, and "tensormill-*" where the caller's user could too.
  std::vector<std::string> Globs(Access access) const;
  bool Admits(const Peer& peer) const { return peer.user || options_.allow_tcp; }
  absl::Status CheckPeer(const Peer& peer) const;

  // The segment that has this name now. The rules are checked before the file system is asked, so
  // a refusal does not tell whether a name exists.
  absl::StatusOr<std::shared_ptr<Segment>> Open(std::string_view name, Access access,
                                                const Peer& peer);

  // Whether Open would find it mapped. Mapping a segment can take many milliseconds.
  bool IsMapped(std::string_view name) { return FindCurrent(Bare(name)) != nullptr; }

  // A memfd that `user` has passed, mapped until the last reference goes. Its user's connections
  // share one mapping, and so one registration with a GPU.
  absl::StatusOr<std::shared_ptr<Segment>> Attach(const File& file, const User& user);

  // Lets go of segments that were unlinked, recreated or resized.
  void Sweep();

  size_t kept() const;
  size_t attached();

 private:
  struct Entry {
    std::shared_ptr<Segment> segment;
    uint64_t last_use;
  };

  static std::string_view Bare(std::string_view name) {
    return name.substr(name.starts_with('/') ? 1 : 0);
  }

  std::shared_ptr<Segment> FindCurrent(std::string_view name);
  absl::Status CheckRules(const std::string& name, Access access, const Peer& peer) const;
  const std::vector<std::string>& Grants(Access access) const;
  absl::StatusOr<std::shared_ptr<Segment>> Current(const std::string& name);

  void ForgetDetached() TM_REQUIRES(mutex_);

  const Options options_;
  mutable Mutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_ TM_GUARDED_BY(mutex_);
  std::map<std::tuple<uid_t, dev_t, ino_t, off_t>, std::weak_ptr<Segment>> attached_
      TM_GUARDED_BY(mutex_);
  uint64_t uses_ TM_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensormill
