#include "server/doors/frigate/own_networks.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <utility>
#include <vector>

#include "server/doors/frigate/sha256.h"
#include "server/networks/repository.h"

namespace tensormill::frigate {
namespace {

// Empty unless the file has this size.
std::string DigestOfFile(const File& file, int64_t bytes) {
  struct stat status {};
  if (fstat(file.descriptor(), &status) != 0 || status.st_size != bytes) return "";
  Sha256 hash;
  std::string piece(1 << 16, '\0');
  for (int64_t offset = 0; offset < bytes;) {
    const ssize_t count = pread(file.descriptor(), piece.data(), piece.size(), offset);
    if (count <= 0) return "";
    hash.Add(std::string_view(piece).substr(0, count));
    offset += count;
  }
  return hash.Hex();
}

std::vector<ModelFile> NetworkFiles(service::Service& service) {
  std::vector<ModelFile> files = service.reloader().ListFiles().value_or(std::vector<ModelFile>());
  std::erase_if(files, [](const ModelFile& file) { return !file.is_network(); });
  return files;
}

}  // namespace

std::optional<OwnNetworks::Match> OwnNetworks::Find(int64_t bytes, const std::string& digest) {
  std::erase_if(digests_, [](const auto& entry) { return entry.first.expired(); });
  const std::shared_ptr<const service::Catalogue> catalogue = service_.catalogue();
  for (const auto& [name, network] : catalogue->networks) {
    if (network.ok() && WasLoadedFrom(*network, bytes, digest)) return Match{name, network};
  }
  for (const ModelFile& model : NetworkFiles(service_)) {
    const auto listed = catalogue->networks.find(model.name);
    if (listed == catalogue->networks.end() || listed->second.ok()) continue;
    const File file(open(model.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (DigestOfFile(file, bytes) == digest) return Match{model.name, listed->second};
  }
  return std::nullopt;
}

// Its name may lead to another file by now.
bool OwnNetworks::WasLoadedFrom(const std::shared_ptr<Network>& network, int64_t bytes,
                                const std::string& digest) {
  if (const auto known = digests_.find(network); known != digests_.end()) {
    return known->second == digest;
  }
  const File* const file = networks::Repository::IntactFileOf(*network);
  std::string own = file != nullptr ? DigestOfFile(*file, bytes) : "";
  if (own.empty() || networks::Repository::IntactFileOf(*network) == nullptr) return false;
  return (digests_[network] = std::move(own)) == digest;
}

int64_t OwnNetworks::MaxFileBytes() const {
  int64_t most = 0;
  for (const ModelFile& file : NetworkFiles(service_)) {
    std::error_code error;
    const auto bytes = static_cast<int64_t>(std::filesystem::file_size(file.path, error));
    if (!error) most = std::max(most, bytes);
  }
  return most;
}

}  // namespace tensormill::frigate
