"""One description for each lesser library, for what its files can't tell. Each is named for the library's module."""
