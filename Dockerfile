FROM python:3.12-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/evenhand && /opt/evenhand/bin/pip install --no-cache-dir .

FROM python:3.12-slim
COPY --from=build /opt/evenhand /opt/evenhand
ENV PATH=/opt/evenhand/bin:$PATH PYTHONUNBUFFERED=1
RUN useradd --uid 10001 --create-home evenhand
USER 10001
WORKDIR /home/evenhand
ENTRYPOINT ["evenhand"]
CMD ["--help"]
