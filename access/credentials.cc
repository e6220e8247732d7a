#include "access/credentials.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "kernels/core/status_macros.h"
#include "kernels/core/text.h"

namespace tensormill::access {
namespace {

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  constexpr size_t kMaxBytes = 1 << 20;
  if (path.empty()) return "";
  std::string text(kMaxBytes, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(text.data(), std::ssize(text));
  if (file.good()) return Invalid(Quoted(path), " has 1 MiB or more, expected a small text file");
  if (!file.eof()) return Invalid("cannot read ", Quoted(path), ": ", std::strerror(errno));
  text.resize(file.gcount());
  return text;
}

std::array<unsigned char, SHA256_DIGEST_LENGTH> Digest(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data());
  return digest;
}

}  // namespace

absl::StatusOr<Tls> ReadTls(const Tls& paths) {
  if (paths.cert.empty() != paths.key.empty()) {
    return Invalid("got only one of a certificate and its key, expected both");
  }
  Tls contents;
  TM_ASSIGN_OR_RETURN(contents.ca, ReadFile(paths.ca));
  TM_ASSIGN_OR_RETURN(contents.cert, ReadFile(paths.cert));
  TM_ASSIGN_OR_RETURN(contents.key, ReadFile(paths.key));

  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> trial(SSL_CTX_new(TLS_method()),
                                                                SSL_CTX_free);
  SSL_CTX_set_default_passwd_cb(trial.get(), [](char*, int, int, void*) { return 0; });
  if (!paths.ca.empty() && SSL_CTX_load_verify_file(trial.get(), paths.ca.c_str()) != 1) {
    return Invalid(Quoted(paths.ca), " holds no certificate in PEM form");
  }
  if (paths.cert.empty()) return contents;
  if (SSL_CTX_use_certificate_chain_file(trial.get(), paths.cert.c_str()) != 1) {
    return Invalid(Quoted(paths.cert), " holds no usable certificate in PEM form");
  }
  if (SSL_CTX_use_PrivateKey_file(trial.get(), paths.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(trial.get()) != 1) {
    return Invalid(Quoted(paths.key), " is not the key of ", Quoted(paths.cert),
                   " in PEM form, with no passphrase");
  }
  return contents;
}

absl::StatusOr<std::string> CleanToken(std::string_view text) {
  std::string token(
      absl::StripAsciiWhitespace(absl::StripPrefix({text.data(), text.size()}, "\xEF\xBB\xBF")));
  if (token.empty()) return Invalid("the token is empty");
  if (token.size() <= 4096 && std::ranges::all_of(token, absl::ascii_isgraph)) return token;
  return Invalid("the token is not one word of up to 4096 ASCII characters, saved as UTF-8");
}

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  TM_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  absl::StatusOr<std::string> token = CleanToken(text);
  if (!token.ok()) return At(token.status(), Quoted(path));
  return token;
}

bool Bears(std::string_view header, std::string_view token) {
  constexpr absl::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase({header.data(), header.size()}, kScheme)) return false;
  // Digests have one length, so not even the token's shows.
  return CRYPTO_memcmp(Digest(header.substr(kScheme.size())).data(), Digest(token).data(),
                       SHA256_DIGEST_LENGTH) == 0;
}

}  // namespace tensormill::access
