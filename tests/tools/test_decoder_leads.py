import pytest
import torch

from autograd_lab import trace
from autograd_lab.book import INPLACE
from autograd_lab.book.scripts import Script
from book_site.decoder import leads

each_lead = pytest.mark.parametrize("lead", leads.read(), ids=lambda lead: lead.name)


@pytest.fixture
def float64():
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(before)


@each_lead
def test_the_program_raises_and_the_tracer_finds_one_of_its_marked_lines(lead):
    with pytest.raises(RuntimeError, match=INPLACE), trace() as traced:
        lead.failing.script.execute()
    writes = {write.line for finding in traced.findings for write in finding.writes}
    assert writes & set(lead.failing.marked)


@each_lead
def test_the_fix_has_the_gradient_that_finite_differences_give(lead, float64):
    def run(nudge):
        torch.manual_seed(0)
        source = lead.fixed.script.source.replace(
            "requires_grad=True)", f"requires_grad=True); x.data[-1] += torch.tensor({nudge})", 1
        )
        return Script("fixed.py", source).execute()

    # The last row, as a carried state is cut off from the earlier ones on purpose.
    slopes = [
        (run(nudge.tolist())["loss"] - run((-nudge).tolist())["loss"]) / 2e-6
        for nudge in 1e-6 * torch.eye(4)
    ]
    gradient = run(0)["x"].grad[-1]
    assert gradient.norm() > 1e-3
    torch.testing.assert_close(gradient, torch.stack(slopes), atol=1e-6, rtol=1e-6)
