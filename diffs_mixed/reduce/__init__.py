"""From rows to a few numbers a domain, in working coordinates and under any weights."""
