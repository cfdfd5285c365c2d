"""Tables as people save them: from bytes to lines, to fields, to a layout, to numbers."""
