#include "server/memory/store/database.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <unistd.h>

#include <cstring>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "kernels/core/status_macros.h"
#include "server/memory/file.h"

namespace tensormill {
namespace {

struct ValueBinder {
  int operator()(int64_t value) const { return sqlite3_bind_int64(statement, index, value); }
  int operator()(double value) const { return sqlite3_bind_double(statement, index, value); }
  int operator()(std::string_view text) const {
    return sqlite3_bind_text64(statement, index, text.data(), text.size(), nullptr, SQLITE_UTF8);
  }
  int operator()(Database::Blob blob) const {
    return sqlite3_bind_blob64(statement, index, blob.bytes.data(), blob.bytes.size(), nullptr);
  }

  sqlite3_stmt* statement;
  int index;
};

absl::Status SystemError() { return absl::UnavailableError(std::strerror(errno)); }

}  // namespace

int64_t Database::Row::Integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}

double Database::Row::Real(int column) const { return sqlite3_column_double(statement_, column); }

std::string_view Database::Row::Bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {data, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

void Database::Closer::operator()(sqlite3* connection) const { sqlite3_close_v2(connection); }

void Database::Closer::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

absl::StatusOr<Database> Database::Connect(const std::filesystem::path& path, int flags) {
  sqlite3* connection = nullptr;
  const int code =
      sqlite3_open_v2(path.c_str(), &connection, SQLITE_OPEN_READWRITE | flags, "unix-none");
  Database database;
  database.connection_.reset(connection);
  TM_RETURN_IF_ERROR(database.Check(code));
  // With this, a write-ahead log needs no shared memory beside it.
  TM_RETURN_IF_ERROR(database.Script("PRAGMA locking_mode = EXCLUSIVE"));
  return database;
}

absl::StatusOr<Database> Database::Open(const std::filesystem::path& path, const Format& format) {
  TM_ASSIGN_OR_RETURN(Database database, Connect(path, 0));
  sqlite3_db_config(database.connection_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  TM_ASSIGN_OR_RETURN(const int64_t id, database.Integer("PRAGMA application_id"));
  TM_ASSIGN_OR_RETURN(const int64_t version, database.Integer("PRAGMA user_version"));
  if (id != format.application_id) return absl::DataLossError("it is not a file of Tensormill's");
  if (version != format.version) {
    return absl::FailedPreconditionError(absl::StrCat(
        "it has format ", version, ", from a newer release; this one reads ", format.version));
  }
  TM_RETURN_IF_ERROR(database.Script(format.settings));
  return database;
}

absl::StatusOr<Database> Database::Create(const std::filesystem::path& path, const Format& format) {
  const std::filesystem::path draft = path.empty() ? "" : path.string() + ".new";
  // SQLite's other files take this one's mode.
  if (!path.empty() &&
      !File(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)).is_open()) {
    return SystemError();
  }
  {
    TM_ASSIGN_OR_RETURN(Database database, Connect(draft, SQLITE_OPEN_CREATE));
    TM_RETURN_IF_ERROR(database.Script(
        absl::StrCat("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF;", format.schema,
                     "PRAGMA application_id = ", format.application_id,
                     "; PRAGMA user_version = ", format.version)
            .c_str()));
    if (path.empty()) return database;
  }
  const auto sync = [](const std::filesystem::path& what) {
    return fsync(File(open(what.c_str(), O_RDONLY | O_CLOEXEC)).descriptor()) == 0;
  };
  if (!sync(draft) || rename(draft.c_str(), path.c_str()) != 0 || !sync(path.parent_path())) {
    return SystemError();
  }
  return Open(path, format);
}

absl::Status Database::Run(const char* sql, std::initializer_list<Value> values) {
  return ForEach(sql, values, [](const Row& /*row*/) { return absl::OkStatus(); });
}

absl::Status Database::ForEach(const char* sql, std::initializer_list<Value> values,
                               absl::FunctionRef<absl::Status(const Row&)> visit) {
  auto& statement = statements_[sql];
  if (!statement) {
    sqlite3_stmt* prepared = nullptr;
    TM_RETURN_IF_ERROR(Check(sqlite3_prepare_v2(connection_.get(), sql, -1, &prepared, nullptr)));
    statement.reset(prepared);
  }
  const absl::Cleanup reset = [&] {
    sqlite3_reset(statement.get());
    sqlite3_clear_bindings(statement.get());
  };
  int index = 0;
  for (const Value& value : values) {
    TM_RETURN_IF_ERROR(Check(std::visit(ValueBinder{statement.get(), ++index}, value)));
  }
  int code = SQLITE_OK;
  while ((code = sqlite3_step(statement.get())) == SQLITE_ROW) {
    TM_RETURN_IF_ERROR(visit(Row(statement.get())));
  }
  return Check(code);
}

absl::StatusOr<int64_t> Database::Integer(const char* sql, std::initializer_list<Value> values) {
  int64_t number = 0;
  TM_RETURN_IF_ERROR(ForEach(sql, values, [&](const Row& row) {
    number = row.Integer(0);
    return absl::OkStatus();
  }));
  return number;
}

absl::Status Database::Transaction(absl::FunctionRef<absl::Status()> body) {
  TM_RETURN_IF_ERROR(Run("BEGIN"));
  absl::Status status = body();
  if (status.ok()) status = Run("COMMIT");
  // After some errors SQLite has rolled back by itself.
  if (!status.ok()) Run("ROLLBACK").IgnoreError();
  return status;
}

absl::Status Database::Script(const char* sql) {
  return Check(sqlite3_exec(connection_.get(), sql, nullptr, nullptr, nullptr));
}

absl::Status Database::Check(int code) const {
  if (code == SQLITE_OK || code == SQLITE_DONE) return absl::OkStatus();
  std::string message = sqlite3_errmsg(connection_.get());
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR) {
    return absl::DataLossError(message);
  }
  const int cause = sqlite3_system_errno(connection_.get());
  if (cause != 0 && (code == SQLITE_IOERR || code == SQLITE_CANTOPEN)) {
    absl::StrAppend(&message, ": ", std::strerror(cause));
  }
  return absl::UnavailableError(message);
}

}  // namespace tensormill
