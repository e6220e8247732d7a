// The pipelines and networks that one reading of --models gave. A reload makes a new catalogue. A
// call holds the one that it began with, so the old one ends with its last call.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "kernels/core/mutex.h"
#include "server/engine/lru_cache.h"
#include "server/engine/model_files.h"
#include "server/engine/network.h"
#include "server/service/pipeline.h"

namespace tensormill::service {

// Steps that were decoded before, by the bytes that they were decoded from. A key starts with a
// letter for its protocol. The same steps then find the same plans.
using StepsCache = LruCache<Steps>;

inline Steps Remember(StepsCache& cache, std::string_view key, std::vector<Step> list) {
  // A number of one byte in a key can become one of eight in a step.
  const auto bytes = static_cast<int64_t>(list.size() * sizeof(Step) + 8 * key.size());
  Steps steps(std::move(list));
  cache.Insert(key, steps, bytes);
  return steps;
}

// Thread-safe once it is shared, as a constant.
class Catalogue : public std::enable_shared_from_this<Catalogue> {
 public:
  Networks networks;
  Pipelines pipelines;  // with one for each network
  ModelReport report;
  mutable StepsCache steps_cache{4 << 20};

  // Holds a request that was decoded with this catalogue until either the result or the catalogue
  // is gone, so that an idle caller keeps no old network loaded. Only who holds both may read it.
  std::shared_ptr<const Request> Keep(Request request) const {
    const MutexLock lock(mutex_);
    const auto place = kept_.insert(kept_.end(), std::move(request));
    return {&*place, [weak = weak_from_this(), place](const Request* /*request*/) {
              if (const auto self = weak.lock()) self->Drop(place);
            }};
  }

 private:
  void Drop(std::list<Request>::iterator place) const {
    const MutexLock lock(mutex_);
    kept_.erase(place);
  }

  mutable Mutex mutex_;
  mutable std::list<Request> kept_ TM_GUARDED_BY(mutex_);
};

}  // namespace tensormill::service
