// Sums the rows of a matrix on the server at $TENSORMILL_ADDRESS, or at the default address.
#include <iostream>

#include "client/cpp/client.h"

int main() {
  const tensormill::client::Client client;
  const float matrix[] = {1, 2, 3, 4, 5, 6};
  const auto sums = client.Reduce(tensormill::client::View(matrix, {2, 3}), {.axes = {1}});
  if (!sums.ok()) {
    std::cerr << sums.status() << "\n";
    return 1;
  }
  for (const float sum : sums->values<float>()) std::cout << sum << "\n";
}
