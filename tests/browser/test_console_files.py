"""A sandbox's files in the console."""

import tarfile

from playwright.sync_api import expect

PAGE = "<script>alert(1)</script>"
DROP = """(target, [name, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], name));
    target.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


def upload(page, name, content):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Upload").click()
    chooser.value.set_files({"name": name, "mimeType": "text/plain", "buffer": content})


def answer(page, button):
    page.get_by_role("dialog").get_by_role("button", name=button).click()
    expect(page.get_by_role("dialog")).to_be_hidden()


def download(page, label):
    with page.expect_download() as started:
        page.get_by_role("button", name=label, exact=True).click()
    return started.value


def test_files_are_browsed_uploaded_downloaded_and_deleted(server, sandbox, console):
    sandbox.files.write("data/a & b#?.csv", "1,2")
    sandbox.files.write("notes.txt", "old")
    sandbox.files.make_dir("data/empty")
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}/files")
    expect(page.get_by_role("row", name="notes.txt")).to_contain_text("3 B")
    console.look("files")

    upload(page, "notes.txt", b"new!")
    answer(page, "Cancel")
    assert sandbox.files.read("notes.txt") == "old"
    upload(page, "notes.txt", b"new!")
    answer(page, "Replace")
    expect(page.get_by_role("row", name="notes.txt")).to_contain_text("4 B")
    assert sandbox.files.read("notes.txt") == "new!"

    page.get_by_role("button", name="data", exact=True).click()
    assert download(page, "Download a & b#?.csv").path().read_text() == "1,2"
    page.get_by_role("button", name="empty", exact=True).click()
    page.get_by_text("This folder is empty").evaluate(DROP, ["dropped.txt", "é"])
    expect(page.get_by_role("row", name="dropped.txt")).to_be_visible()
    assert sandbox.files.read("data/empty/dropped.txt") == "é"

    page.get_by_role("navigation", name="Folder").get_by_role("button", name="user").click()
    archive = download(page, "Download data")
    assert archive.suggested_filename == "data.tar.gz"
    with tarfile.open(archive.path()) as tar:
        assert "empty/dropped.txt" in tar.getnames()
    page.get_by_label("Delete data").click()
    answer(page, "Cancel")
    assert sandbox.files.exists("data")
    page.get_by_label("Delete data").click()
    answer(page, "Delete")
    expect(page.get_by_label("Delete data")).to_be_hidden()
    assert not sandbox.files.exists("data")


def test_deleting_a_link_leaves_its_folder(server, sandbox, console):
    sandbox.commands.run("mkdir real && touch real/kept && ln -s real alias")
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}/files")
    page.get_by_label("Delete alias").click()
    answer(page, "Delete")
    expect(page.get_by_label("Delete alias")).to_be_hidden()
    assert sandbox.files.exists("real/kept")


def test_names_stay_text_and_pages_are_only_saved(server, sandbox, console):
    console.allow("status of 403")
    tag, reversed_name = "<img src=x onerror=alert(1)>", "photo\u202egnp.sh"
    sandbox.commands.run(f"mkdir '{tag}' locked && chmod 0 locked && touch '{reversed_name}' {'w' * 250}")
    sandbox.files.write("page.html", PAGE)
    page = console.sign_in(server, f"sandboxes/{sandbox.sandbox_id}/files")

    expect(page.get_by_text(r"photo\u{202e}gnp.sh")).to_be_visible()
    console.look("files-hostile")
    saved = download(page, "Download page.html")
    assert (saved.suggested_filename, saved.path().read_text()) == ("page.html", PAGE)
    assert page.context.pages == [page]
    page.get_by_role("button", name=tag, exact=True).click()
    expect(page.get_by_role("navigation", name="Folder")).to_contain_text(tag)
    assert page.locator("main img").count() == 0

    page.get_by_role("button", name="user", exact=True).click()
    page.get_by_role("button", name="locked", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("denied", ignore_case=True)
    console.look("files-denied")
