// The little of SQLite that the store uses. Errors carry SQLite's words, and callers name the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string_view>
#include <variant>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

struct sqlite3;
struct sqlite3_stmt;

namespace tensormill {

// Not thread-safe. It takes no file locks: whoever opens it holds the state directory.
class Database {
 public:
  struct Format {
    int32_t application_id;
    int version;
    const char* schema;    // run once, on a new file
    const char* settings;  // run at each opening
  };
  struct Blob {
    std::string_view bytes;
  };
  using Value = std::variant<int64_t, double, std::string_view, Blob>;

  // Valid during the call that it is given to.
  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    int64_t Integer(int column) const;
    double Real(int column) const;
    std::string_view Bytes(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  // Refuses a file of another kind or a later version, and changes nothing in it.
  static absl::StatusOr<Database> Open(const std::filesystem::path& path, const Format& format);
  // The file appears whole or not at all. An empty path gives one that ends with the process.
  static absl::StatusOr<Database> Create(const std::filesystem::path& path, const Format& format);

  // `sql` is one statement, and a string that lives forever.
  absl::Status Run(const char* sql, std::initializer_list<Value> values = {});
  absl::Status ForEach(const char* sql, std::initializer_list<Value> values,
                       absl::FunctionRef<absl::Status(const Row&)> visit);
  // The first column of the last row, or 0 if there is none.
  absl::StatusOr<int64_t> Integer(const char* sql, std::initializer_list<Value> values = {});
  // Commits what `body` does, or rolls all of it back.
  absl::Status Transaction(absl::FunctionRef<absl::Status()> body);

 private:
  struct Closer {
    void operator()(sqlite3* connection) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  static absl::StatusOr<Database> Connect(const std::filesystem::path& path, int flags);
  absl::Status Script(const char* sql);
  absl::Status Check(int code) const;

  std::unique_ptr<sqlite3, Closer> connection_;
  std::map<const char*, std::unique_ptr<sqlite3_stmt, Closer>> statements_;
};

}  // namespace tensormill
