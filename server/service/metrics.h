// What Prometheus sees. Every label's values come from the server, never from a request's text.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "prometheus/collectable.h"
#include "server/engine/engine.h"

namespace tensormill {
namespace service {
class Reloader;
}

// The `op` label of a request that was refused before its op was known.
inline constexpr std::string_view kUnknownOp = "unknown";
// And of one that was only planned.
inline constexpr std::string_view kPlanOp = "plan";

// The `op` label of a request with these steps: the op, "pipeline" for several, "copy" for none.
std::string_view OpLabel(const Steps& steps);
// Whether it is one of the labels that stand for no single op or pipeline.
bool IsReservedLabel(std::string_view name);

// Thread-safe.
class Metrics {
 public:
  // Gauges are read from these at each scrape.
  Metrics(const Engine& engine, const service::Reloader& reloader);
  ~Metrics();

  // In Prometheus' text format.
  std::string Scrape() const;

  // Adds another part's metrics to each scrape, for as long as that lives.
  void Add(std::weak_ptr<const prometheus::Collectable> part);

  // `op` is one of the labels above, or a named pipeline's name.
  void Record(std::string_view op, const Result& result, double seconds);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tensormill
