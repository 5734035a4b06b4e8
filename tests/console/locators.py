"""Playwright locators that find elements by their visible text or accessible name."""


def locate_field(scope, name):
    return scope.locator(f"dt:text-is('{name}') + dd")


def locate_code_block(scope, title):
    return scope.locator(f"h3:text-is('{title}') + pre")


def locate_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def locate_link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def locate_heading(scope, name):
    return scope.get_by_role("heading", name=name, exact=True)
