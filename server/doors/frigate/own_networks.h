// Finds the network in --models that was loaded from a detector's file. It holds none of them, so
// one that a reload has replaced ends with its last detector.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/service/service.h"

namespace tensormill::frigate {

// For one thread at a time.
class OwnNetworks {
 public:
  struct Match {
    std::string name;
    absl::StatusOr<std::shared_ptr<Network>> network;  // or why that file is not served
  };

  explicit OwnNetworks(service::Service& service) : service_(service) {}

  // Among those that are served now. It may have to read files of that size.
  std::optional<Match> Find(int64_t bytes, const std::string& digest);
  // The size of the largest in the folder.
  int64_t MaxFileBytes() const;

 private:
  bool WasLoadedFrom(const std::shared_ptr<Network>& network, int64_t bytes,
                     const std::string& digest);

  service::Service& service_;
  std::map<std::weak_ptr<Network>, std::string, std::owner_less<>> digests_;
};

}  // namespace tensormill::frigate
