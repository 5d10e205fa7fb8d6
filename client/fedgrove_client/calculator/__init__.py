"""A form that gives one patient's predictions in a browser, in a page of its own or in a report."""
