// What the networks of one repository have in common.
#pragma once

#include <atomic>
#include <utility>

#include "prometheus/counter.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"
#include "server/engine/binding.h"
#include "server/networks/budgets.h"
#include "server/networks/options.h"

namespace tensormill::networks {

struct Shared {
  Shared(Options settings, const Stores& stores)
      : options(std::move(settings)),
        pool(stores.pool),
        memory(options.memory_limit_bytes, pool,
               [&residents = stores.residents] { return residents.host_bytes(); }) {}

  const Options options;
  BufferPool& pool;
  CpuSlots cpu_slots{options.cpu_slots};
  MemoryBudget memory;
  std::atomic<bool> closing = false;

  prometheus::Registry registry;
  prometheus::Family<prometheus::Histogram>& durations =
      prometheus::BuildHistogram()
          .Name("tensormill_network_duration_seconds")
          .Help("The time of each run of a network.")
          .Register(registry);
  prometheus::Family<prometheus::Histogram>& batch_sizes =
      prometheus::BuildHistogram()
          .Name("tensormill_network_batch_size")
          .Help("The calls that each run of a network answered.")
          .Register(registry);
  prometheus::Family<prometheus::Counter>& restarts =
      prometheus::BuildCounter()
          .Name("tensormill_network_restarts_total")
          .Help("Workers that were lost, or failed to load.")
          .Register(registry);
};

}  // namespace tensormill::networks
