#include "server/doors/frigate/model.h"

#include <cstring>
#include <utility>

#include "kernels/core/status_macros.h"

namespace tensormill::frigate {
namespace {

constexpr size_t kMaxRecipes = 8;
constexpr std::string_view kOpLabel = "frigate";

using Outputs = std::vector<Result::Output>;

// The reply is made on the door's thread, so this only keeps the outputs for it.
class KeepingCodec final : public service::Codec {
 public:
  explicit KeepingCodec(Request to_run) {
    request = std::move(to_run);
    op = kOpLabel;
  }

  service::WireWriter Encode(Result& result, double /*seconds*/) override {
    outputs = std::move(result.outputs);
    return {};
  }

  Outputs outputs;
};

// One crop on its way. Whatever it waits for holds it, and it may outlive its Model.
class Detection : public std::enable_shared_from_this<Detection> {
 public:
  Detection(service::Service& service, Mailbox& mailbox, std::shared_ptr<Recipe> recipe,
            InlineData crop, const std::atomic<bool>& cancelled, Model::Done done)
      : service_(service),
        mailbox_(mailbox),
        recipe_(std::move(recipe)),
        crop_(std::move(crop)),
        cancelled_(cancelled),
        done_(std::move(done)) {}

  void Start() {
    Submit(recipe_->RequestFor(crop_),
           recipe_->has_decoder() ? &Detection::AfterWhole : &Detection::AfterNetwork);
  }

 private:
  using Next = void (Detection::*)(const absl::Status& status, Outputs& outputs);

  void Submit(Request request, Next next) {
    auto codec = std::make_unique<KeepingCodec>(std::move(request));
    Outputs* const kept = &codec->outputs;  // the service has the codec until it has responded
    auto respond = [self = shared_from_this(), next, kept](
                       const absl::Status& status, const service::WireWriter& /*message*/) mutable {
      Mailbox& mailbox = self->mailbox_;
      mailbox.Post([self = std::move(self), next, status, outputs = std::move(*kept)]() mutable {
        ((*self).*next)(status, outputs);
      });
    };
    const auto accepted = [](int64_t /*reply_bytes*/) {};
    service_.Submit(std::move(codec), {.deadline = {.cancelled = &cancelled_}, .door = "frigate"},
                    accepted, std::move(respond));
  }

  void AfterWhole(const absl::Status& status, Outputs& outputs) {
    if (!absl::IsInvalidArgument(status)) return AfterDecoder(status, outputs);
    // The outputs may have other sizes by now than the decoder was made for.
    recipe_->ForgetDecoder();
    Start();
  }

  void AfterNetwork(const absl::Status& status, Outputs& outputs) {
    if (!status.ok()) return done_(status);
    absl::StatusOr<Request> request =
        recipe_->Learn(std::move(outputs), service_.engine().stores().pool);
    if (!request.ok()) return done_(request.status());
    Submit(*std::move(request), &Detection::AfterDecoder);
  }

  void AfterDecoder(const absl::Status& status, Outputs& outputs) {
    if (!status.ok()) return done_(status);
    const Result::Output& rows = outputs.front();
    done_(std::string(reinterpret_cast<const char*>(rows.data.data()), rows.type.bytes()));
  }

  service::Service& service_;
  Mailbox& mailbox_;
  const std::shared_ptr<Recipe> recipe_;
  const InlineData crop_;
  const std::atomic<bool>& cancelled_;
  Model::Done done_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Recipe>> Model::RecipeFor(const CropKind& kind) {
  TM_RETURN_IF_ERROR(network_.status());
  for (const std::shared_ptr<Recipe>& recipe : recipes_) {
    if (recipe->kind() == kind) return recipe;
  }
  TM_ASSIGN_OR_RETURN(Recipe recipe,
                      Recipe::Make(kind, name_, *network_, service_.engine().stores().pool));
  if (recipes_.size() == kMaxRecipes) recipes_.erase(recipes_.begin());
  return recipes_.emplace_back(std::make_shared<Recipe>(std::move(recipe)));
}

void Model::Detect(const CropKind& kind, std::string_view crop, const std::atomic<bool>& cancelled,
                   Done done) {
  if (std::ssize(crop) != kind.type.bytes()) {
    return done(Invalid("the crop has ", crop.size(), " bytes, expected ", kind.type.bytes(),
                        " for ", ToString(kind.type)));
  }
  const absl::StatusOr<std::shared_ptr<Recipe>> recipe = RecipeFor(kind);
  if (!recipe.ok()) return done(recipe.status());
  absl::StatusOr<Block> block = service_.engine().stores().pool.Copy(crop);
  if (!block.ok()) return done(block.status());
  std::make_shared<Detection>(service_, mailbox_, *recipe,
                              std::make_shared<const Block>(*std::move(block)), cancelled,
                              std::move(done))
      ->Start();
}

}  // namespace tensormill::frigate
