// A network that detectors use, and the running of their crops through it.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "server/doors/frigate/mailbox.h"
#include "server/doors/frigate/recipe.h"
#include "server/service/service.h"

namespace tensormill::frigate {

// For the mailbox's thread alone.
class Model {
 public:
  // Gets the rows' bytes.
  using Done = absl::AnyInvocable<void(absl::StatusOr<std::string>)>;

  Model(std::string name, service::Service& service, Mailbox& mailbox)
      : name_(std::move(name)), service_(service), mailbox_(mailbox) {}

  const std::string& name() const { return name_; }
  bool loading() const { return loading_; }
  const absl::Status& status() const { return network_.status(); }
  void SetLoaded(absl::StatusOr<std::shared_ptr<Network>> network) {
    network_ = std::move(network);
    loading_ = false;
  }

  // Calls `done` once, on the mailbox's thread, perhaps before it returns. `cancelled` outlives
  // that.
  void Detect(const CropKind& kind, std::string_view crop, const std::atomic<bool>& cancelled,
              Done done);

 private:
  absl::StatusOr<std::shared_ptr<Recipe>> RecipeFor(const CropKind& kind);

  const std::string name_;
  service::Service& service_;
  Mailbox& mailbox_;
  bool loading_ = true;
  absl::StatusOr<std::shared_ptr<Network>> network_ =
      absl::UnavailableError("the network is still loading");
  std::vector<std::shared_ptr<Recipe>> recipes_;  // the oldest first
};

}  // namespace tensormill::frigate
