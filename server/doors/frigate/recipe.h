// The requests that take one kind of crop through one network to Frigate's rows.
//
// The decoder depends on the outputs' sizes, which a network's file often declares wrongly. So the
// first crop goes through the network alone, and its outputs through the decoder that fits them.
// Each later crop is one request, for as long as the outputs keep those sizes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/doors/frigate/decoders.h"
#include "server/doors/frigate/protocol.h"
#include "server/engine/network.h"

namespace tensormill::frigate {

// Not thread-safe.
class Recipe {
 public:
  // Refuses a kind of crop that the network cannot take.
  static absl::StatusOr<Recipe> Make(const CropKind& kind, const std::string& name,
                                     const std::shared_ptr<Network>& network, BufferPool& pool);

  const CropKind& kind() const { return kind_; }
  bool has_decoder() const { return whole_.has_value(); }

  // It gives the rows if there is a decoder, and otherwise the network's outputs.
  Request RequestFor(InlineData crop) const;
  // Makes the decoder for such outputs, and gives the request that decodes these.
  absl::StatusOr<Request> Learn(std::vector<Result::Output> outputs, BufferPool& pool);
  void ForgetDecoder() { whole_.reset(); }

 private:
  Recipe(CropKind kind, CropSize size, Request network_alone)
      : kind_(std::move(kind)), size_(size), network_alone_(std::move(network_alone)) {}

  CropKind kind_;
  CropSize size_;
  // The first input of each is the crop.
  Request network_alone_;
  std::optional<Request> whole_;
};

}  // namespace tensormill::frigate
