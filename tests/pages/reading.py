"""Reads a page's HTML without a browser, which is far quicker where no script or layout matters."""

import html
import re


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


class Reading:
    def __init__(self, daemon, address):
        self.daemon, self.address = daemon, address
        self.status, self.html = daemon.get(address.partition("#")[0])
        self.text = text_of(self.html)

    def _section(self, name):
        return self.html.split(f' id="{name}"')[1].partition("</section>")[0] if name else self.html

    def words(self, section):
        return text_of("<" + self._section(section))

    def rows(self, section=None):
        """The cells of the first table."""
        body = self._section(section).partition("<tbody>")[2].partition("</tbody>")[0]
        return [
            [text_of(cell) for cell in re.findall(r"(?s)<td.*?</td>", row)] for row in body.split("<tr>")[1:]
        ]

    def link(self, words):
        links = re.findall(r'(?s)<a [^>]*href="([^"]*)"[^>]*>(.*?)</a>', self.html)
        return next((html.unescape(target) for target, inside in links if text_of(inside) == words), None)

    def follow(self, words):
        return Reading(self.daemon, self.link(words))

    def all_rows(self, section, onward="Next"):
        return self.rows(section) + (
            self.follow(onward).all_rows(section, onward) if self.link(onward) else []
        )
