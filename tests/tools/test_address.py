import subprocess

import pytest

from autograd_lab._support.address import TITLES
from book_tools import ROOT
from book_tools.address import Address, from_environment
from book_tools.push import push


@pytest.mark.parametrize(
    ("setting", "reported", "address"),
    [
        ("", "", None),
        ("", "Fork/lab", Address("https://fork.github.io/lab/", "Fork/lab")),
        ("own/lab", "fork/lab", Address("https://own.github.io/lab/", "own/lab")),
        ("Own/own.github.io", "", Address("https://own.github.io/", "Own/own.github.io")),
        ("https://own.github.io/lab", "", Address("https://own.github.io/lab/", "own/lab")),
        ("https://example.org/a/", "own/lab", Address("https://example.org/a/", "own/lab")),
        ("http://127.0.0.1:8000/a", "", Address("http://127.0.0.1:8000/a/")),
    ],
)
def test_the_address(setting, reported, address):
    assert from_environment({"BOOK_ADDRESS": setting, "GITHUB_REPOSITORY": reported}) == address


@pytest.mark.parametrize("setting", ["lab", "ftp://example.org", 'https://example.org/"x'])
def test_a_bad_address_is_refused(setting):
    with pytest.raises(ValueError, match="BOOK_ADDRESS"):
        from_environment({"BOOK_ADDRESS": setting})


def test_colab_opens_the_published_copy_and_only_from_github():
    assert (
        Address("x/", "own/lab").colab("fds").endswith("/own/lab/blob/gh-pages/notebooks/fds.ipynb")
    )
    assert Address("x/").colab("fds") == ""


def test_a_push_replaces_the_site_but_keeps_old_wheels(tmp_path, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.org")

    def git(folder, *args):
        return subprocess.check_output(["git", "-C", tmp_path / folder, *args], text=True).split()

    git(".", "init", "--quiet", "--bare", "remote")
    git(".", "init", "--quiet", "work")
    git("work", "commit", "--quiet", "--allow-empty", "-m", "Start")
    for release in ("1", "2"):
        site = tmp_path / release
        site.mkdir()
        for name in (f"{release}.html", f"{release}.whl", ".nojekyll"):
            (site / name).write_text(release)
        push(site, str(tmp_path / "remote"), tmp_path / "work")
    names = git("remote", "ls-tree", "--name-only", "gh-pages")
    assert names == [".nojekyll", "1.whl", "2.html", "2.whl"]
    assert git("remote", "rev-list", "--count", "gh-pages") == ["2"]
    assert git("work", "status", "--porcelain") == []


@pytest.mark.parametrize(("name", "title"), TITLES.items())
def test_a_report_calls_each_chapter_by_its_title(name, title):
    assert f"\n# {title}" in (ROOT / "chapters" / f"{name}.md").read_text(encoding="utf-8")
