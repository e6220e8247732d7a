// A file is a magic string, a version, the header's length, the header and the elements. The header
// is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
#include "client/cpp/cli/npy.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cpp/cli/files.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

// numpy itself refuses a header of over 10,000 bytes.
constexpr uint32_t kMaxNpyHeaderBytes = 1 << 20;

struct Header {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
};

// numpy's name for a dtype, without the byte order.
std::string TypeCode(DType dtype) {
  if (dtype == DType::kBool) return "b1";
  return absl::StrCat(IsFloat(dtype) ? "f" : IsSigned(dtype) ? "i" : "u", ElementBytes(dtype));
}

absl::Status Unsupported(absl::string_view what) {
  return Invalid("holds ", what, ", expected bools, integers or floats of up to 64 bits");
}

// The code that numpy on 64-bit Linux reads a name or a letter as. Anything else is its own code.
std::string CodeOf(const std::string& spelling) {
  constexpr std::pair<const char*, const char*> kSpellings[] = {
      {"b1", "? bool bool_ bool8"},
      {"i1", "b int8 byte"},
      {"i2", "h int16 short"},
      {"i4", "i int32 intc"},
      {"i8", "l q p n int64 int int_ int0 intp long longlong"},
      {"u1", "B uint8 ubyte"},
      {"u2", "H uint16 ushort"},
      {"u4", "I uint32 uintc"},
      {"u8", "L Q P N uint64 uint uint0 uintp ulong ulonglong"},
      {"f2", "e float16 half"},
      {"f4", "f float32 single"},
      {"f8", "d float64 double float float_"},
      {"f16", "g f12 float96 float128 longdouble longfloat"},
      {"c", "F D G complex complex64 complex128 complex256 csingle cdouble clongdouble"},
      {"O", "object object_"},
      {"U", "str str_ unicode"},
      {"S", "a c bytes bytes_"},
      {"V", "void"}};
  for (const auto& [code, spellings] : kSpellings) {
    for (const absl::string_view known : absl::StrSplit(spellings, ' ')) {
      if (known == spelling) return code;
    }
  }
  if (absl::StartsWith(spelling, "datetime64")) return "M";
  return absl::StartsWith(spelling, "timedelta64") ? "m" : spelling;
}

absl::Status ParseDescr(const std::string& descr, Header& header) {
  const std::string code = CodeOf(descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0));
  header.big_endian = descr.starts_with(">");
  for (int i = 0; i < kDTypeCount; ++i) {
    header.type.dtype = static_cast<DType>(i);
    if (header.type.dtype != DType::kBFloat16 && TypeCode(header.type.dtype) == code) {
      return absl::OkStatus();
    }
  }
  constexpr std::pair<char, const char*> kKinds[] = {
      {'O', "Python objects"}, {'U', "strings"}, {'S', "strings"},  {'c', "complex numbers"},
      {'V', "raw bytes"},      {'M', "dates"},   {'m', "durations"}};
  const char* what = code == "f16" ? "long doubles" : "an unknown type";
  for (const auto& [letter, name] : kKinds) {
    if (code[0] == letter) what = name;
  }
  return Unsupported(absl::StrCat(what, " (", Quoted(descr), ")"));
}

// Takes tokens off the front of a header.
class Tokens {
 public:
  explicit Tokens(absl::string_view text) : rest_(text) {}

  bool Take(absl::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  std::optional<std::string> String() {
    Take("u");  // as Python 2 marks text
    if (Take("'")) return Until('\'');
    return Take("\"") ? Until('"') : std::nullopt;
  }

  std::optional<bool> Bool() {
    if (Take("True")) return true;
    return Take("False") ? std::optional(false) : std::nullopt;
  }

  std::optional<Dims> Tuple() {
    const std::optional<std::string> inside = Take("(") ? Until(')') : std::nullopt;
    if (!inside) return std::nullopt;
    Dims sizes;
    for (const absl::string_view item : absl::StrSplit(*inside, ',', absl::SkipWhitespace())) {
      // Python 2 ends a long with L.
      if (!absl::SimpleAtoi(absl::StripSuffix(item, "L"), &sizes.emplace_back())) return {};
    }
    return sizes;
  }

 private:
  std::optional<std::string> Until(char end) {
    const size_t length = rest_.find(end);
    if (length == absl::string_view::npos) return std::nullopt;
    std::string taken(rest_.substr(0, length));
    rest_.remove_prefix(length + 1);
    return taken;
  }

  absl::string_view rest_;
};

absl::StatusOr<Header> ParseHeader(const std::string& text) {
  Tokens tokens(text);
  std::optional<std::string> descr;
  std::optional<bool> fortran_order;
  std::optional<Dims> shape;
  for (bool more = tokens.Take("{"); more; more = tokens.Take(",")) {
    const std::string key = tokens.String().value_or("");
    if (!tokens.Take(":")) break;
    if (key == "descr" && tokens.Take("[")) return Unsupported("a structured array");
    if (key == "descr") descr = tokens.String();
    if (key == "fortran_order") fortran_order = tokens.Bool();
    if (key == "shape") shape = tokens.Tuple();
  }
  if (!descr || !fortran_order || !shape || !tokens.Take("}")) {
    return Invalid("the header is damaged: ", Quoted(text));
  }
  Header header{.type = {.shape = *shape}, .fortran_order = *fortran_order};
  TM_RETURN_IF_ERROR(ParseDescr(*descr, header));
  TM_RETURN_IF_ERROR(CheckType(header.type));
  return header;
}

absl::StatusOr<std::string> ReadHeaderPart(Reader& file, int64_t bytes) {
  TM_ASSIGN_OR_RETURN(std::string part, file.ReadString(bytes));
  if (std::ssize(part) < bytes) return Invalid("is truncated: it ends within its header");
  return part;
}

absl::StatusOr<Header> ReadHeader(Reader& file) {
  TM_ASSIGN_OR_RETURN(const std::string magic, file.ReadString(kNpyMagic.size()));
  if (magic.empty()) return Invalid("is empty, expected a .npy file");
  if (!kNpyMagic.starts_with(magic))
    return Invalid("is not a .npy file: it starts ", Quoted(magic));

  TM_ASSIGN_OR_RETURN(const std::string version, ReadHeaderPart(file, 2));
  if (version[0] < 1 || version[0] > 3 || version[1] != 0) {
    return Invalid("has .npy format ", +version[0], ".", +version[1], ", expected 1.0, 2.0 or 3.0");
  }
  TM_ASSIGN_OR_RETURN(const std::string length, ReadHeaderPart(file, version[0] == 1 ? 2 : 4));
  uint32_t header_bytes = 0;
  length.copy(reinterpret_cast<char*>(&header_bytes), sizeof(header_bytes));
  if (header_bytes > kMaxNpyHeaderBytes) {
    return Invalid("has a header of ", header_bytes, " bytes, expected at most 1 MiB");
  }
  TM_ASSIGN_OR_RETURN(const std::string text, ReadHeaderPart(file, header_bytes));
  return ParseHeader(text);
}

absl::Status CheckSize(const TensorType& type, int64_t bytes) {
  if (bytes == type.bytes()) return absl::OkStatus();
  // numpy loads the first of several arrays that were saved to one file, which may not be meant.
  if (bytes > type.bytes()) {
    return Invalid("has more after its ", ToString(type), ", expected one array in a file");
  }
  return Invalid("is truncated: it has ", bytes, " of the ", type.bytes(), " bytes of ",
                 ToString(type));
}

void SwapBytes(client::Array& array) {
  const int width = ElementBytes(array.dtype());
  auto* const begin = static_cast<char*>(array.data());
  char* const end = begin + array.type().bytes();
  for (char* element = begin; element != end; element += width) {
    std::reverse(element, element + width);
  }
}

}  // namespace

absl::StatusOr<FileTensor> ReadNpy(Reader& file, const client::Client* shared) {
  TM_ASSIGN_OR_RETURN(const Header header, ReadHeader(file));
  const TensorType& type = header.type;
  const std::optional<int64_t> left = file.BytesLeft();
  if (left) TM_RETURN_IF_ERROR(CheckSize(type, *left));

  Dims shape = type.shape;
  Dims axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (header.fortran_order) {
    std::reverse(shape.begin(), shape.end());
    std::reverse(axes.begin(), axes.end());
  }
  TM_ASSIGN_OR_RETURN(client::Array stored, ArrayToFill({type.dtype, shape}, file, shared));

  TM_ASSIGN_OR_RETURN(const int64_t bytes, file.Read(stored.data(), type.bytes()));
  TM_ASSIGN_OR_RETURN(const std::string extra, file.ReadString(1));
  TM_RETURN_IF_ERROR(CheckSize(type, bytes + std::ssize(extra)));
  if (header.big_endian) SwapBytes(stored);
  client::View view = stored.view().Permute(axes);
  return FileTensor{std::move(stored), std::move(view)};
}

absl::StatusOr<std::string> NpyHeader(const TensorType& type) {
  if (type.dtype == DType::kBFloat16) {
    return Invalid(
        ".npy has no bfloat16: write .safetensors, or ask for float32, which holds every such "
        "value");
  }
  std::string text =
      absl::StrCat("{'descr': '", ElementBytes(type.dtype) == 1 ? "|" : "<", TypeCode(type.dtype),
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(type.shape, ", "),
                   type.rank() == 1 ? ",), }" : "), }");
  // The elements start at a multiple of 64 bytes.
  const size_t before_text = kNpyMagic.size() + 4;
  text.append(63 - (before_text + text.size()) % 64, ' ').push_back('\n');
  const std::string version_and_length = {1, 0, static_cast<char>(text.size() & 0xFF),
                                          static_cast<char>(text.size() >> 8)};
  return std::string(kNpyMagic) + version_and_length + text;
}

}  // namespace tensormill::cli
