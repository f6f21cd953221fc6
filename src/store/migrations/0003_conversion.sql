-- Moves what version 2 stored into the columns of version 3. A subscriber gets the moved rows from its publisher, and
-- runs this only after a cutover. So whatever is moved is also cleared, and is not moved twice.

