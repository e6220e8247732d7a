// Loads networks, and keeps each for as long as anything else holds it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/mutex.h"
#include "prometheus/collectable.h"
#include "prometheus/metric_family.h"
#include "server/engine/binding.h"
#include "server/engine/model_files.h"
#include "server/engine/network.h"
#include "server/memory/file.h"
#include "server/networks/options.h"

namespace tensormill::networks {

class ServedNetwork;
struct Shared;

struct Source {
  std::string name;  // goes into metric labels and the log, so it must be the server's own choice
  File file{-1};     // the ONNX file, which may be a memfd
  // Where the file is, beside its external data. If this is empty, external data is refused.
  std::filesystem::path path;
  int64_t max_batch = 0;  // the most rows of joined calls; 0 if calls must not be joined
};

// Thread-safe. It collects the gauges and the restarts of every network that it holds.
class Repository : public prometheus::Collectable {
 public:
  Repository(Options options, const Stores& stores);
  // No call may be under way.
  ~Repository() override;

  // Blocks until the network can answer on the CPU. A GPU goes on loading it afterwards.
  absl::StatusOr<std::shared_ptr<Network>> Load(Source source);
  // Loads each NAME.onnx, unless `previous`, an earlier result, has it as it is now. One that fails
  // is reported, and the result has its previous version or else its error. If the server stops
  // meanwhile, the last that it lists is UNAVAILABLE.
  Networks LoadFiles(std::span<const ModelFile> files, const Networks& previous,
                     const std::map<std::string, int64_t>& max_batches, ModelReport& report);

  // The file that one of these networks was loaded from. Null if it has been overwritten since.
  static const File* IntactFileOf(const Network& network);

  // To be called about ten times a second. Ends abandoned calls, and the workers of networks that
  // nothing holds any more.
  void Maintain();
  // Ends every call and every load, and refuses further ones.
  void Close();

  std::vector<prometheus::MetricFamily> Collect() const override;

 private:
  std::vector<std::shared_ptr<ServedNetwork>> Held() const;

  const std::unique_ptr<Shared> shared_;
  mutable Mutex mutex_;
  std::vector<std::shared_ptr<ServedNetwork>> networks_ TM_GUARDED_BY(mutex_);
  std::vector<std::string> broken_ TM_GUARDED_BY(mutex_);  // the files that could not be loaded
};

}  // namespace tensormill::networks
