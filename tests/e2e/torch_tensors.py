"""The Python client with PyTorch's own tensors and dtypes. `make test-torch` runs this."""

import unittest

import torch

import tensormill
from harness import ROOT, Server, code_blocks
from tensormill import Fill, InvalidArgumentError, Request, Resident

DTYPES = [torch.bool, torch.float16, torch.bfloat16, torch.float32, torch.float64]
DTYPES += [getattr(torch, f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)]


class Tensors(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        server = cls.enterClassContext(Server())
        cls.client = cls.enterClassContext(tensormill.Client(server.address))

    def test_every_dtype_is_read_and_written(self):
        for dtype in DTYPES:
            for shape in ((0, 2), (2, 3), (100, 130)):
                x = torch.randint(0, 5, shape).to(dtype)[:, 1:].T
                out = torch.empty(x.shape, dtype=dtype).T
                assert self.client.transpose(x, out=out) is out
                assert torch.equal(out, x.T)
            made = self.client.reorder(Fill(torch.Size([2]), dtype, 1), dtype=dtype)
            assert (f"torch.{made.dtype}", made.tolist()) == (str(dtype), [1, 1])

    def test_bfloat16_computes_as_in_pytorch(self):
        x = torch.randn(8, 1000, dtype=torch.bfloat16)
        probabilities = self.client.softmax(x, out=torch.empty(8, 1000))
        torch.testing.assert_close(probabilities, x.float().softmax(-1))
        average = Resident("average", initial=x, dtype=torch.float64)
        assert self.client.get_resident(average).tolist() == x.tolist()

    def test_the_manual_s_example(self):
        [code] = code_blocks(ROOT / "docs/python.md", "py", "PyTorch and other libraries")
        exec(code, names := {"torch": torch, "client": self.client})
        torch.testing.assert_close(names["probabilities"], names["logits"].float().softmax(-1))
        assert tensormill.is_shared(names["batch"])
        assert tensormill.is_shared(names["halves"])

    def test_shared_memory_is_not_copied(self):
        x = torch.from_numpy(self.client.empty((2, 5000), torch.float32)).fill_(2)
        assert tensormill.is_shared(x)
        assert torch.equal(self.client.unary(x[0], "neg", out=x[1]), -x[0])
        ran = tensormill.last_execution()
        assert ran.input_routes == ran.output_routes == ("shared",)

    def test_lazy_views_and_gradients_give_their_values(self):
        negated = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
        assert self.client.sum(negated) == -6
        assert self.client.sum(torch.ones(1).expand(5)) == 5
        weights = torch.nn.Parameter(torch.ones(2))
        assert self.client.sum(weights * 2) == 4
        for out in (negated, weights, torch.zeros(1).expand(2), torch.zeros(2).to_sparse()):
            with self.assertRaisesRegex(InvalidArgumentError, "^out is"):  # noqa: PT027
                self.client.unary(torch.ones(2), "neg", out=out)

    def test_a_tensor_with_no_memory_is_refused(self):
        weights = torch.ones(6, requires_grad=True)
        (lazy_zeros,) = torch.autograd.grad(weights.sgn().sum(), weights)
        for tensor in (lazy_zeros, torch.empty(6, device="meta")):
            for x, out in ((tensor, None), (weights, tensor)):
                with self.assertRaisesRegex(InvalidArgumentError, "cannot be used"):  # noqa: PT027
                    self.client.unary(x, "neg", out=out)

    def test_options_are_read_anew_or_refused(self):
        x, scale = torch.ones(2), torch.nn.Parameter(torch.ones(1, dtype=torch.bfloat16))
        for _ in range(2):
            scale.data += 1
            assert self.client.reorder(x, scale=scale)[0] == scale.item()
            assert self.client.gather(x, [5], fill=scale) == scale.item()
        with self.assertRaisesRegex(InvalidArgumentError, "an option is a Tensor"):  # noqa: PT027
            self.client.top_k(x, torch.tensor(1))

    def test_operators_take_them_on_either_side(self):
        x, w = torch.randint(0, 9, (2, 3)).float(), torch.tensor([1.0, 2, 3])
        request = Request()
        value = request.input("x")
        request.output(w < (w - value[:, torch.tensor([2, 0, 1])]) * w)
        assert self.client.run(request, [x])[0].tolist() == (w < (w - x[:, [2, 0, 1]]) * w).tolist()

    @unittest.skipUnless(torch.cuda.is_available(), "PyTorch has no GPU")
    def test_an_input_may_be_on_a_gpu(self):
        x = torch.arange(6, device="cuda", dtype=torch.bfloat16).reshape(2, 3).T
        pinned = torch.empty(3, pin_memory=True)
        assert self.client.sum(x * 2, axis=1, out=pinned).tolist() == [6, 10, 14]
        with self.assertRaisesRegex(InvalidArgumentError, "host's memory"):  # noqa: PT027
            self.client.unary(x, "neg", out=x)


if __name__ == "__main__":
    unittest.main()
