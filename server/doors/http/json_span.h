// Walks through JSON without making a tree of it, so that its size does not matter.
#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/core/tensor.h"
#include "server/doors/http/json_events.h"

namespace tensormill::http {

// One well-formed value, in a text that outlives this, as the budget does.
class JsonSpan {
 public:
  using Visit = absl::FunctionRef<absl::Status(const std::string& name, const JsonSpan& value)>;

  static absl::StatusOr<JsonSpan> Of(std::string_view text, const JsonBudget& budget);

  std::string_view text() const { return text_; }
  bool is_object() const { return text_.starts_with('{'); }
  bool is_list() const { return text_.starts_with('['); }
  // The lengths of this list, of its first entry if that is a list, and so on.
  const Dims& shape() const { return shape_; }
  // Whether it is or holds an object.
  bool has_objects() const { return has_objects_; }

  // `name` is what an error calls it.
  absl::StatusOr<std::string> String(const char* name) const;
  // Of an object or a list. A list's entries have empty names.
  absl::Status ForEach(Visit visit) const;

 private:
  explicit JsonSpan(const JsonBudget& budget) : budget_(&budget) {}

  // Takes one value from the start of `text`. An error names a place in that text.
  static absl::StatusOr<JsonSpan> Take(std::string_view& text, const JsonBudget& budget);

  const JsonBudget* budget_;
  std::string_view text_;
  Dims shape_;
  bool has_objects_ = false;
};

}  // namespace tensormill::http
