"""Alembic runs this for `evenhand migrate`, which supplies the connection or, to print SQL, the dialect."""

from alembic import context

context.configure(**context.config.attributes, transactional_ddl=True)
with context.begin_transaction():
    context.run_migrations()
